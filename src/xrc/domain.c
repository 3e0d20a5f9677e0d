/* XRC domains. One that is named by a file exists while any process holds the name made from the file's inode. */
#include "device/events.h"
#include "os/system.h"

#include "os/descriptor.h"
#include "xrc/xrc.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Members share the even name. The odd one beside it is claimed for a moment by whoever creates with O_EXCL. */
static uint64_t name_of(uint64_t domain)
{
	return sv_name(SV_NAME_XRC_DOMAIN, domain) & ~UINT64_C(1);
}

static bool is_open_here(struct sv_node *node, uint64_t domain)
{
	struct sv_open_context *context;
	struct sv_object *object;

	LIST_FOREACH (context, &node->contexts, link)
		LIST_FOREACH (object, &context->core.objects[SV_KIND_XRCD], link)
			if (sv_container_of(object, struct sv_xrcd, object)->domain == domain &&
			    !sv_object_is_inherited(&node->adapter, object))
				return true;
	return false;
}

static int join(struct sv_fabric *fabric, uint64_t domain, int oflags, uint64_t inode)
{
	struct sv_why *why = sv_thread_why();

	uint64_t name = name_of(domain);
	bool exists = ((oflags & O_EXCL) && sv_name_claim(fabric, name + 1)) || sv_name_holder(fabric, name, 1);
	int error = 0;

	if (exists && (oflags & O_EXCL))
		error = sv_refuse(why, SV_BAD_ARGUMENT, "oflags has O_EXCL, but inode %" PRIu64 " has a domain", inode);
	else if (!exists && !(oflags & O_CREAT))
		error = sv_refuse(why, SV_NO_DOMAIN, "inode %" PRIu64 " has no domain, and oflags lacks O_CREAT",
				  inode);
	else if (sv_name_share(fabric, name))
		error = sv_refuse(why, SV_NO_MEMORY, "cannot record the domain");
	if (oflags & O_EXCL)
		sv_name_release(fabric, name + 1);
	return error;
}

/* Closing an O_PATH descriptor, unlike a duplicate, leaves the program's own locks on the file alone. */
static int pin(int fd)
{
	char path[32];
	int pinned;

	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	pinned = sv_own_fd(open(path, O_PATH | O_CLOEXEC));
	return pinned >= 0 ? pinned : fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
}

static int open_by_inode(struct sv_xrcd *xrcd, const struct ibv_xrcd_init_attr *attr)
{
	struct sv_why *why = sv_thread_why();
	uint64_t device = sv_context_of(xrcd->ibv.context)->device->index, domain;
	struct stat status;
	int error;

	if (attr->fd < 0 || fstat(attr->fd, &status))
		return sv_refuse(why, SV_BAD_DESCRIPTOR, "fd is %d, which is not open", attr->fd);
	xrcd->fd = pin(attr->fd);
	if (xrcd->fd < 0) {
		error = errno;
		sv_refuse(why, SV_SYSTEM, "cannot keep the domain's file open: %s", strerror(error));
		return error;
	}
	domain = sv_mix(sv_mix(sv_mix(device + 1) ^ status.st_dev) ^ status.st_ino) | SV_DOMAIN_SHARED;
	error = join(&sv_node_of(sv_adapter_of(xrcd->ibv.context))->fabric, domain, attr->oflags, status.st_ino);
	if (!error)
		xrcd->domain = domain;
	return error;
}

int sv_xrcd_open(struct ibv_context *context, const struct ibv_xrcd_init_attr *attr, struct sv_xrcd **made)
{
	const uint32_t needed = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS;
	struct sv_adapter *adapter = sv_adapter_of(context);
	struct sv_xrcd *xrcd;
	int error;

	if (!adapter->limits.xrc)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device has no XRC");
	if ((error = sv_check_mask(adapter, SV_UNSUPPORTED, "comp_mask", attr->comp_mask, needed)))
		return error;
	if (attr->comp_mask != needed)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "comp_mask needs both IBV_XRCD_INIT_ATTR_FD and IBV_XRCD_INIT_ATTR_OFLAGS");
	if (!(xrcd = SV_OBJECT_CREATE(context, SV_KIND_XRCD, struct sv_xrcd, &error)))
		return error;
	xrcd->ibv.context = context;
	xrcd->fd = -1;
	if (attr->fd == -1)
		xrcd->domain = (sv_secret() & ~SV_DOMAIN_SHARED) | 1;
	else
		error = open_by_inode(xrcd, attr);
	if (error)
		sv_xrcd_close(xrcd);
	else
		*made = xrcd;
	return error;
}

int sv_xrcd_close(struct sv_xrcd *xrcd)
{
	struct sv_node *node = sv_node_of(sv_adapter_of(xrcd->ibv.context));
	uint64_t domain = xrcd->domain;
	int fd = xrcd->fd;
	int error = sv_object_check_unused(xrcd->ibv.context, &xrcd->object, xrcd, "XRC domain", (uint16_t)domain);

	if (error)
		return error;
	sv_object_destroy(xrcd->ibv.context, SV_KIND_XRCD, &xrcd->object, xrcd);
	if ((domain & SV_DOMAIN_SHARED) && node->joined && !is_open_here(node, domain))
		sv_name_release(&node->fabric, name_of(domain));
	if (fd >= 0)
		close(fd);
	return 0;
}
