/* Protection, parent, thread and XRC domains. */
#include "import/objects.h"
#include "verbs/call.h"
#include "verbs/ops.h"
#include "xrc/xrc.h"

SV_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct sv_pd *pd = NULL;
	int error = sv_call_begin(__func__, context);

	if (!error && !(error = sv_pd_create(context, &pd)))
		sv_pd_export(pd);
	return sv_call_end_with(__func__, error, pd);
}

SV_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	int error = sv_call_begin(__func__, pd);

	return sv_call_end(__func__, error ? error : sv_pd_destroy_shared(sv_pd_of(pd)));
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr)
{
	static const char verb[] = "ibv_alloc_parent_domain";
	struct sv_pd *pd = NULL;
	int error = sv_call_begin(verb, context);

	if (!error)
		error = sv_parent_domain_create(context, attr, &pd);
	return sv_call_end_with(verb, error, pd);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	static const char verb[] = "ibv_alloc_td";
	struct sv_td *td = NULL;
	int error = sv_call_begin(verb, context);

	if (!error && !(error = sv_td_create(context, attr, &td)))
		sv_groups_divide(&sv_rt.datapath);
	return sv_call_end_with(verb, error, td);
}

static int dealloc_td(struct ibv_td *td)
{
	static const char verb[] = "ibv_dealloc_td";
	int error = sv_call_begin(verb, td);

	return sv_call_end(verb, error ? error : sv_td_destroy((struct sv_td *)td));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	static const char verb[] = "ibv_open_xrcd";
	struct sv_xrcd *xrcd = NULL;
	int error = sv_call_begin(verb, context);

	if (!error && !(error = sv_runtime_activate()))
		error = sv_xrcd_open(context, attr, &xrcd);
	return sv_call_end_with(verb, error, xrcd);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	static const char verb[] = "ibv_close_xrcd";
	int error = sv_call_begin(verb, xrcd);

	return sv_call_end(verb, error ? error : sv_xrcd_close(sv_xrcd_of(xrcd)));
}

void sv_pd_ops(struct verbs_context *verbs)
{
	if (sv_rt.node.adapter.limits.parent_domains) {
		verbs->alloc_parent_domain = alloc_parent_domain;
		verbs->alloc_td = alloc_td;
		verbs->dealloc_td = dealloc_td;
	}
	verbs->open_xrcd = open_xrcd;
	verbs->close_xrcd = close_xrcd;
}
