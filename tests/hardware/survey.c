/*
 * survey: puts the device, port, PD, MR and address-handle verbs to the first device, and prints one line for each
 * case. in-pvrdma.sh sets the real provider's lines beside those of our profile.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>

#define PAGE ((size_t)4096)

enum {
	ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ
};

static struct ibv_context *context;
static struct ibv_pd *pd;

static void say(const char *name, int error)
{
	printf("%s: %s\n", name, !error ? "ok" : error < 0 ? "refused with no errno" : strerror(error));
}

static int errno_of(bool failed)
{
	return !failed ? 0 : errno ? errno : -1;
}

/* For the verbs that return NULL, -1, and an errno. */
#define MAKES(name, call) (errno = 0, say(name, errno_of(!(call))))
#define MINUS_ONE(name, call) (errno = 0, say(name, errno_of((call) < 0)))
#define RETURNS(name, call) say(name, call)

static void survey_device(void)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	struct ibv_xrcd_init_attr xrcd = { IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, 0100 };
	struct ibv_device_attr_ex attr;

	RETURNS("query_device", ibv_query_device(context, &attr.orig_attr));
	RETURNS("query_device_ex", ibv_query_device_ex(context, NULL, &attr));
	printf("node_type %d, transport %d, ports %u\n", context->device->node_type, context->device->transport_type,
	       attr.orig_attr.phys_port_cnt);
	printf("windows %d, xrc %d, odp %d, tags %u, device memory %d, timestamps %d\n", attr.orig_attr.max_mw != 0,
	       !!(attr.orig_attr.device_cap_flags & IBV_DEVICE_XRC), attr.odp_caps.general_caps != 0,
	       attr.tm_caps.max_num_tags, attr.max_dm_size != 0, attr.completion_timestamp_mask != 0);
	RETURNS("query_device_ex with an unknown comp_mask",
		ibv_query_device_ex(context, &(struct ibv_query_device_ex_input){ 1 }, &attr));
	RETURNS("query_rt_values_ex", ibv_query_rt_values_ex(context, &values));
	MAKES("alloc_dm", ibv_alloc_dm(context, &(struct ibv_alloc_dm_attr){ .length = 64 }));
	MAKES("open_xrcd", ibv_open_xrcd(context, &xrcd));
	MAKES("create_cq_ex", ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){ .cqe = 4 }));
}

static void survey_port(void)
{
	struct ibv_port_attr port, other;
	struct ibv_gid_entry entry;
	union ibv_gid gid;
	__be16 pkey = 0;

	RETURNS("query_port 1", ibv_query_port(context, 1, &port));
	printf("state %d, link_layer %u, lid %u, grh required %d\n", port.state, port.link_layer, port.lid,
	       !!(port.flags & IBV_QPF_GRH_REQUIRED));
	RETURNS("query_port 0", ibv_query_port(context, 0, &other));
	RETURNS("query_port 2", ibv_query_port(context, 2, &other));
	MINUS_ONE("query_gid 0", ibv_query_gid(context, 1, 0, &gid));
	MINUS_ONE("query_gid of an empty entry", ibv_query_gid(context, 1, port.gid_tbl_len - 1, &gid));
	MINUS_ONE("query_gid past the table", ibv_query_gid(context, 1, port.gid_tbl_len, &gid));
	MINUS_ONE("query_gid of port 2", ibv_query_gid(context, 2, 0, &gid));
	RETURNS("query_gid_ex 0", ibv_query_gid_ex(context, 1, 0, &entry, 0));
	printf("gid_type %u\n", entry.gid_type);
	RETURNS("query_gid_ex of an empty entry",
		ibv_query_gid_ex(context, 1, (uint32_t)port.gid_tbl_len - 1, &entry, 0));
	RETURNS("query_gid_ex past the table", ibv_query_gid_ex(context, 1, (uint32_t)port.gid_tbl_len, &entry, 0));
	RETURNS("query_gid_ex with flags", ibv_query_gid_ex(context, 1, 0, &entry, 1));
	MINUS_ONE("query_pkey 0", ibv_query_pkey(context, 1, 0, &pkey));
	MINUS_ONE("query_pkey past the table", ibv_query_pkey(context, 1, port.pkey_tbl_len, &pkey));
}

static void survey_domains(void)
{
	struct ibv_pd *other = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(other, &context, sizeof(void *), 0);

	MAKES("alloc_pd, and a region in it", mr);
	RETURNS("dealloc_pd under a region", ibv_dealloc_pd(other));
	RETURNS("dereg_mr", ibv_dereg_mr(mr));
	RETURNS("dealloc_pd", ibv_dealloc_pd(other));
	MAKES("alloc_td", ibv_alloc_td(context, &(struct ibv_td_init_attr){ 0 }));
	MAKES("alloc_parent_domain",
	      ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){ .pd = pd }));
	MAKES("alloc_mw type 1", ibv_alloc_mw(pd, IBV_MW_TYPE_1));
	MAKES("alloc_mw type 2", ibv_alloc_mw(pd, IBV_MW_TYPE_2));
}

static void survey_regions(void)
{
	char *memory = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_mr *mr = ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_LOCAL_WRITE);
	struct ibv_sge sge = { (uintptr_t)memory, (uint32_t)PAGE, mr ? mr->lkey : 0 };

	mprotect(memory + 2 * PAGE, PAGE, PROT_READ);
	munmap(memory + 3 * PAGE, PAGE);
	MAKES("reg_mr", mr);
	MAKES("reg_mr with remote rights", ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS));
	MAKES("reg_mr for atomics", ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC));
	MAKES("reg_mr unaligned", ibv_reg_mr(pd, memory + 1, PAGE + 1, ALL_ACCESS));
	MAKES("reg_mr with relaxed ordering", ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_RELAXED_ORDERING));
	MAKES("reg_mr for windows", ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_MW_BIND));
	MAKES("reg_mr with REMOTE_WRITE alone", ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_REMOTE_WRITE));
	MAKES("reg_mr with REMOTE_ATOMIC alone", ibv_reg_mr(pd, memory, PAGE, IBV_ACCESS_REMOTE_ATOMIC));
	MAKES("reg_mr with an unknown flag", ibv_reg_mr(pd, memory, PAGE, 1 << 15));
	MAKES("reg_mr on demand", ibv_reg_mr(pd, memory, PAGE, ALL_ACCESS | IBV_ACCESS_ON_DEMAND));
	MAKES("reg_mr of length 0", ibv_reg_mr(pd, memory, 0, ALL_ACCESS));
	MAKES("reg_mr of NULL", ibv_reg_mr(pd, NULL, PAGE, ALL_ACCESS));
	MAKES("reg_mr of read-only memory", ibv_reg_mr(pd, memory + 2 * PAGE, PAGE, IBV_ACCESS_REMOTE_READ));
	MAKES("reg_mr of read-only memory, to write", ibv_reg_mr(pd, memory + 2 * PAGE, PAGE, ALL_ACCESS));
	MAKES("reg_mr into a hole", ibv_reg_mr(pd, memory + 2 * PAGE, 2 * PAGE, 0));
	MAKES("reg_mr round the address space", ibv_reg_mr(pd, memory, SIZE_MAX - PAGE, 0));
	MAKES("reg_mr_iova", ibv_reg_mr_iova(pd, memory, PAGE, 1 << 20, ALL_ACCESS));
	MAKES("reg_mr_iova at another offset in its page", ibv_reg_mr_iova(pd, memory, PAGE, 1, ALL_ACCESS));
	MAKES("reg_dmabuf_mr", ibv_reg_dmabuf_mr(pd, 0, PAGE, 0, -1, ALL_ACCESS));
	MAKES("alloc_null_mr", ibv_alloc_null_mr(pd));
	RETURNS("advise_mr", ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH, IBV_ADVISE_MR_FLAG_FLUSH, &sge, 1));
	errno = 0;
	printf("rereg_mr gives %d\n", ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS));
	say("rereg_mr", errno);
}

/* The two devices list their GIDs in different orders. */
static uint8_t gid_index(bool ipv4)
{
	struct ibv_gid_entry entry;
	uint8_t index = 0;

	while (ibv_query_gid_ex(context, 1, index, &entry, 0) == 0 && (entry.gid.raw[0] == 0) != ipv4)
		index++;
	return index;
}

static struct ibv_ah *ah_to(const char *gid, struct ibv_ah_attr attr)
{
	inet_pton(AF_INET6, gid, attr.grh.dgid.raw);
	attr.grh.hop_limit = 1;
	return ibv_create_ah(pd, &attr);
}

static void survey_addresses(void)
{
	static const char local[] = "fe80::5054:ff:fe12:3456";
	const struct ibv_ah_attr good = { .is_global = 1, .port_num = 1, .grh.sgid_index = gid_index(false) };
	const struct ibv_ah_attr ipv4 = { .is_global = 1, .port_num = 1, .grh.sgid_index = gid_index(true) };
	struct ibv_ah_attr wide = good;
	struct ibv_ah *ah = NULL;

	MAKES("create_ah to a link-local GID", ah = ah_to(local, good));
	RETURNS("destroy_ah", ah ? ibv_destroy_ah(ah) : -1);
	MAKES("create_ah to IPv4", ah_to("::ffff:10.77.0.1", ipv4));
	MAKES("create_ah to routed IPv6", ah_to("fd77::1", good));
	MAKES("create_ah to zeros", ah_to("::", good));
	MAKES("create_ah to an IPv6 group", ah_to("ff0e::1", good));
	MAKES("create_ah to an IPv4 group", ah_to("::ffff:239.0.0.1", ipv4));
	MAKES("create_ah without a GRH", ah_to(local, (struct ibv_ah_attr){ .port_num = 1, .dlid = 1 }));
	MAKES("create_ah on port 0", ah_to(local, (struct ibv_ah_attr){ .is_global = 1 }));
	MAKES("create_ah on port 2", ah_to(local, (struct ibv_ah_attr){ .is_global = 1, .port_num = 2 }));
	MAKES("create_ah from an empty GID",
	      ah_to(local, (struct ibv_ah_attr){ .is_global = 1, .port_num = 1, .grh.sgid_index = 9 }));
	wide.sl = 16;
	MAKES("create_ah with sl 16", ah_to(local, wide));
}

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	if (!devices || !*devices || !(context = ibv_open_device(*devices)) || !(pd = ibv_alloc_pd(context))) {
		perror("survey: cannot use a device");
		return 1;
	}
	setlinebuf(stdout);
	survey_device();
	survey_port();
	survey_domains();
	survey_regions();
	survey_addresses();
	ibv_free_device_list(devices);
	return 0;
}
