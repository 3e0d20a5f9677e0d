/* What libibverbs does for a vendor's library, and where it tells that library of the program's calls. */
#include "verbs/vendor.h"

#include "verbs/call.h"

static const struct sv_vendor_hooks *_Atomic attached;

static const struct sv_vendor_hooks *hooks(void)
{
	/* Pairs with the release in attach(): the vendor's library is ready for its hooks. */
	return atomic_load_explicit(&attached, memory_order_acquire);
}

void sv_vendor_size_qp(struct ibv_qp_init_attr_ex *attr)
{
	if (hooks())
		hooks()->size_qp(attr, sv_rt.node.adapter.limits.max_sge);
}

void sv_vendor_hold(const void *object)
{
	if (hooks())
		hooks()->hold(object);
}

int sv_vendor_release(const void *object, enum sv_vendor_outcome outcome, int error)
{
	int saved = errno;

	if (hooks())
		hooks()->release(object, error ? SV_VENDOR_KEPT : outcome);
	errno = saved;
	return error;
}

void sv_vendor_catch_up(void)
{
	int saved = errno;

	if (hooks())
		hooks()->catch_up();
	errno = saved;
}
