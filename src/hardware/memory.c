/* Domains, regions, windows, device memory and address handles. */
#include "diag/warnings.h"
#include "hardware/hooks.h"
#include "hardware/rules.h"
#include "hardware/strict.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* Ends a verb that makes an object of which only its life is kept. */
static void *end_plain(struct sv_front_call *call, struct ibv_context *context, struct sv_subject made,
		       const void *held)
{
	if (sv_front_succeeded(call))
		sv_front_record(made, context, held);
	else if (sv_front_wants_reason(call) && !sv_thread_why()->text[0])
		sv_rules_count(context, made.kind);
	return sv_front_end_made(call, made);
}

/* For an object that this process only lets go of. */
static void forget(struct sv_subject subject)
{
	struct sv_front_object *record = sv_front_find(subject);

	if (!record)
		return;
	sv_front_lock();
	sv_front_record_leave(record);
	sv_front_unlock();
}

SV_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);
	struct ibv_pd *pd = SV_FORWARD_MAKER(&call, SV_REAL(ibv_alloc_pd)(context));

	if (sv_front_succeeded(&call))
		sv_front_adopt_context(context);
	return end_plain(&call, context, SV_SUBJECT(pd), NULL);
}

SV_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return SV_PASS_DESTROY(__func__, pd, SV_REAL(ibv_dealloc_pd)(pd));
}

SV_EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	struct sv_front_call call = SV_BEGIN(__func__, context);
	struct ibv_pd *pd = SV_FORWARD_MAKER(&call, SV_REAL(ibv_import_pd)(context, pd_handle));

	return end_plain(&call, context, SV_SUBJECT(pd), NULL);
}

SV_EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	forget(SV_SUBJECT(pd));
	SV_REAL(ibv_unimport_pd)(pd);
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr)
{
	struct sv_front_call call = SV_BEGIN("ibv_alloc_parent_domain", context);
	struct ibv_pd *pd = SV_FORWARD_MAKER(&call, SV_PROVIDER(context)->alloc_parent_domain(context, attr));

	return end_plain(&call, context, SV_SUBJECT(pd), attr->pd);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
	struct sv_front_call call = SV_BEGIN("ibv_alloc_td", context);
	struct ibv_td *td = SV_FORWARD_MAKER(&call, SV_PROVIDER(context)->alloc_td(context, attr));

	return end_plain(&call, context, SV_SUBJECT(td), NULL);
}

static int dealloc_td(struct ibv_td *td)
{
	return SV_PASS_DESTROY("ibv_dealloc_td", td, SV_PROVIDER(td->context)->dealloc_td(td));
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
	struct sv_front_call call = SV_BEGIN("ibv_open_xrcd", context);
	struct ibv_xrcd *xrcd = SV_FORWARD_MAKER(&call, SV_PROVIDER(context)->open_xrcd(context, attr));

	return end_plain(&call, context, SV_SUBJECT(xrcd), NULL);
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
	return SV_PASS_DESTROY("ibv_close_xrcd", xrcd, SV_PROVIDER(xrcd->context)->close_xrcd(xrcd));
}

static void describe(struct sv_front_mr *record, struct ibv_mr *mr, const struct sv_region *region)
{
	record->object.name = sv_subject_name(SV_SUBJECT(mr));
	record->object.holds[0] = mr->pd;
	record->key = (struct sv_key_record){
		.lkey = mr->lkey,
		.rkey = mr->rkey,
		.pd = mr->pd->handle,
		.iova = region->access & IBV_ACCESS_ZERO_BASED ? 0 : region->iova,
		.length = region->length,
		.address = (uintptr_t)region->address,
		.access = (uint16_t)region->access,
		.kind = SV_KEY_REGION,
	};
	sv_record_publish(&record->key.version);
}

static struct ibv_mr *end_region(struct sv_front_call *call, struct ibv_pd *pd, struct ibv_mr *mr,
				 struct sv_region region)
{
	struct sv_front_mr *record =
		sv_front_succeeded(call) ? sv_front_record_new(SV_SUBJECT(mr), pd->context, sizeof(*record)) : NULL;

	if (record) {
		describe(record, mr, &region);
		sv_front_record_enter(&record->object);
		if (sv_front.settings.strict && !region.length)
			sv_warn_empty_region(call->verb, mr);
	} else if (sv_front_wants_reason(call) && !region.null) {
		sv_rules_region(pd->context, region, call->error);
	}
	return sv_front_end_made(call, SV_SUBJECT(mr));
}

static struct sv_region region_of(void *address, size_t length, uint64_t iova, unsigned access)
{
	return (struct sv_region){ .address = address, .length = length, .iova = iova, .access = access };
}

/* One that is not in the program's memory. */
static struct sv_region foreign_region(size_t length, uint64_t iova, unsigned access)
{
	return (struct sv_region){ .length = length, .iova = iova, .access = access, .null = true };
}

SV_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_mr *mr = SV_FORWARD_MAKER(&call, SV_REAL(ibv_reg_mr)(pd, addr, length, access));

	return end_region(&call, pd, mr, region_of(addr, length, (uintptr_t)addr, (unsigned)access));
}

SV_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_mr *mr = SV_FORWARD_MAKER(&call, SV_REAL(ibv_reg_mr_iova)(pd, addr, length, iova, access));

	return end_region(&call, pd, mr, region_of(addr, length, iova, (unsigned)access));
}

SV_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	/* The header's ibv_reg_mr often ends up here. */
	struct sv_front_call call = SV_BEGIN(iova == (uintptr_t)addr ? "ibv_reg_mr" : "ibv_reg_mr_iova", pd);
	struct ibv_mr *mr = SV_FORWARD_MAKER(&call, SV_REAL(ibv_reg_mr_iova2)(pd, addr, length, iova, access));

	return end_region(&call, pd, mr, region_of(addr, length, iova, access));
}

SV_EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
					   int access)
{
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_mr *mr = SV_FORWARD_MAKER(&call, SV_REAL(ibv_reg_dmabuf_mr)(pd, offset, length, iova, fd, access));

	return end_region(&call, pd, mr, foreign_region(length, iova, (unsigned)access));
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t offset, size_t length, unsigned access)
{
	struct sv_front_call call = SV_BEGIN("ibv_reg_dm_mr", pd);
	struct ibv_mr *mr =
		SV_FORWARD_MAKER(&call, SV_PROVIDER(pd->context)->reg_dm_mr(pd, dm, offset, length, access));

	return end_region(&call, pd, mr, foreign_region(length, 0, access));
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	struct sv_front_call call = SV_BEGIN("ibv_alloc_null_mr", pd);
	struct ibv_mr *mr = SV_FORWARD_MAKER(&call, SV_PROVIDER(pd->context)->alloc_null_mr(pd));

	return end_region(&call, pd, mr, foreign_region(SIZE_MAX, 0, IBV_ACCESS_LOCAL_WRITE));
}

/* Its range and rights are not known, so no use of it is blamed. */
SV_EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_mr *mr = SV_FORWARD_MAKER(&call, SV_REAL(ibv_import_mr)(pd, mr_handle));

	return end_region(&call, pd, mr, foreign_region(SIZE_MAX, 0, IBV_ACCESS_LOCAL_WRITE));
}

SV_EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
	forget(SV_SUBJECT(mr));
	SV_REAL(ibv_unimport_mr)(mr);
}

SV_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	struct sv_front_call call = SV_BEGIN(__func__, mr);
	struct sv_front_mr *record = sv_front_find(SV_SUBJECT(mr));
	int result = IBV_REREG_MR_ERR_INPUT;

	if (sv_front_succeeded(&call) && (flags & (IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_PD)))
		sv_front_check_region(__func__, mr);
	/* Its result is a code of its own, with the cause in errno. */
	SV_FORWARD(&call, (result = SV_REAL(ibv_rereg_mr)(mr, flags, pd, addr, length, access)) ? -1 : 0);
	if (sv_front_succeeded(&call) && record) {
		struct sv_key_record *key = &record->key;
		unsigned rights = flags & IBV_REREG_MR_CHANGE_ACCESS ? (unsigned)access : key->access;
		struct sv_region region = flags & IBV_REREG_MR_CHANGE_TRANSLATION
						  ? region_of(addr, length, (uintptr_t)addr, rights)
						  : region_of((void *)key->address, key->length, key->iova, rights);

		sv_front_lock();
		describe(record, mr, &region);
		sv_front_unlock();
	}
	sv_front_end(&call);
	return result;
}

SV_EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct sv_front_call call = SV_BEGIN(__func__, mr);
	void *record = sv_front_find(SV_SUBJECT(mr));

	if (sv_front_succeeded(&call))
		sv_front_check_region(__func__, mr);
	SV_FORWARD(&call, SV_REAL(ibv_dereg_mr)(mr));
	return sv_front_end_destroyed(&call, record);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *sges,
		     uint32_t count)
{
	return SV_PASS(sv_front_end, "ibv_advise_mr", pd,
		       SV_PROVIDER(pd->context)->advise_mr(pd, advice, flags, sges, count));
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	struct sv_front_call call = SV_BEGIN("ibv_alloc_mw", pd);
	struct ibv_mw *mw = SV_FORWARD_MAKER(&call, SV_PROVIDER(pd->context)->context.ops.alloc_mw(pd, type));

	return end_plain(&call, pd->context, SV_SUBJECT(mw), pd);
}

static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	return SV_PASS(sv_front_end, "ibv_bind_mw", mw, SV_PROVIDER(mw->context)->context.ops.bind_mw(qp, mw, bind));
}

static int dealloc_mw(struct ibv_mw *mw)
{
	return SV_PASS_DESTROY("ibv_dealloc_mw", mw, SV_PROVIDER(mw->context)->context.ops.dealloc_mw(mw));
}

/* Device memory has no record, since vendors' calls and imports make it too. */
static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	struct sv_front_call call = SV_BEGIN("ibv_alloc_dm", context);
	struct ibv_dm *dm = SV_FORWARD_MAKER(&call, SV_PROVIDER(context)->alloc_dm(context, attr));

	return sv_front_end_made(&call, SV_SUBJECT(dm));
}

static int free_dm(struct ibv_dm *dm)
{
	return SV_PASS(sv_front_end, "ibv_free_dm", dm, SV_PROVIDER(dm->context)->free_dm(dm));
}

SV_EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_ah *ah = SV_FORWARD_MAKER(&call, SV_REAL(ibv_create_ah)(pd, attr));

	if (sv_front_wants_reason(&call))
		sv_rules_ah(pd->context, attr);
	return end_plain(&call, pd->context, SV_SUBJECT(ah), pd);
}

SV_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
					       uint8_t port_num)
{
	struct sv_front_call call = SV_BEGIN(__func__, pd);
	struct ibv_ah *ah = SV_FORWARD_MAKER(&call, SV_REAL(ibv_create_ah_from_wc)(pd, wc, grh, port_num));

	return end_plain(&call, pd->context, SV_SUBJECT(ah), pd);
}

SV_EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc, struct ibv_grh *grh,
				  struct ibv_ah_attr *ah_attr)
{
	return SV_PASS(sv_front_end_minus_one, __func__, context,
		       SV_REAL(ibv_init_ah_from_wc)(context, port_num, wc, grh, ah_attr));
}

SV_EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	return SV_PASS_DESTROY(__func__, ah, SV_REAL(ibv_destroy_ah)(ah));
}

void sv_hook_memory(struct verbs_context *verbs)
{
	SV_HOOK(verbs, alloc_parent_domain);
	SV_HOOK(verbs, alloc_td);
	SV_HOOK(verbs, dealloc_td);
	SV_HOOK(verbs, open_xrcd);
	SV_HOOK(verbs, close_xrcd);
	SV_HOOK(verbs, reg_dm_mr);
	SV_HOOK(verbs, alloc_null_mr);
	SV_HOOK(verbs, advise_mr);
	SV_HOOK(verbs, alloc_dm);
	SV_HOOK(verbs, free_dm);
	SV_HOOK(&verbs->context.ops, alloc_mw);
	SV_HOOK(&verbs->context.ops, bind_mw);
	SV_HOOK(&verbs->context.ops, dealloc_mw);
}
