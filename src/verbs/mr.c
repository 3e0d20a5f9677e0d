/* Regions, windows and device memory. Nothing is pinned, so every region behaves as an on-demand one does. */
#include "diag/unusable.h"
#include "import/objects.h"
#include "process/held_back.h"
#include "strict/posted_wrs.h"
#include "verbs/call.h"
#include "verbs/checked.h"
#include "verbs/ops.h"

#include <inttypes.h>

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

/* Leaves the locks meanwhile, since faulting pages in can take long. */
static int check_mapped(const struct sv_region *region)
{
	/* Linux pins pages for writing if a window could ever give the right to. */
	bool write = region->access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
	enum sv_memory memory;
	uint64_t where;

	sv_recovery_install();
	if ((region->access & IBV_ACCESS_ON_DEMAND) || region->dm || region->null || region->unmap)
		return 0;
	struct sv_holds holds = sv_suspend(&sv_rt.datapath);

	memory = sv_memory_check(region->address, region->length, write, &where);
	sv_resume(&sv_rt.datapath, &holds);
	return memory == SV_MEMORY_USABLE ? 0 : sv_refuse_unusable(region, memory, where);
}

static int check(struct sv_region *region)
{
	int error = sv_region_check(&sv_rt.node.adapter, region);

	if (!error)
		error = sv_check_pages(region);
	return error ? error : check_mapped(region);
}

static int check_in_dm(const struct sv_region *region)
{
	uint64_t offset = (uintptr_t)region->address - (uintptr_t)region->dm->memory;

	if (!(region->access & IBV_ACCESS_ZERO_BASED))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "access lacks IBV_ACCESS_ZERO_BASED");
	if (offset > region->dm->length || region->length > region->dm->length - offset)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "%" PRIu64 " bytes at offset %" PRIu64 " leave the device memory, which has %zu",
				 region->length, offset, region->dm->length);
	return 0;
}

int sv_verbs_register(struct ibv_pd *pd, struct sv_region *region, struct sv_mr **made)
{
	int error = check(region);

	return error ? error : sv_mr_create(pd, region, made);
}

static struct ibv_mr *register_mr(const char *verb, struct ibv_pd *pd, struct sv_region region)
{
	struct sv_mr *mr = NULL;
	int error = sv_call_begin(verb, pd);

	sv_held_back_describe((uintptr_t)region.address, region.length);
	if (!error && region.null && !sv_rt.node.adapter.limits.null_mr)
		error = sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device has no null regions");
	if (!error && region.dm)
		error = check_in_dm(&region);
	if (!error)
		error = sv_verbs_register(pd, &region, &mr);
	return sv_call_end_with(verb, error, mr);
}

SV_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
	/* The header's ibv_reg_mr often ends up here, and the program's name for the call is the one to use. */
	return register_mr(iova == (uintptr_t)addr ? "ibv_reg_mr" : "ibv_reg_mr_iova", pd,
			   (struct sv_region){ .address = addr, .length = length, .iova = iova, .access = access });
}

SV_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

SV_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
	return register_mr("ibv_alloc_null_mr", pd,
			   (struct sv_region){ .length = SIZE_MAX, .access = IBV_ACCESS_LOCAL_WRITE, .null = true });
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *ibv, uint64_t offset, size_t length, unsigned access)
{
	struct sv_dm *dm = (struct sv_dm *)ibv;

	return register_mr("ibv_reg_dm_mr", pd,
			   (struct sv_region){ .address = (void *)((uintptr_t)dm->memory + offset),
					       .length = length,
					       .access = access,
					       .dm = dm });
}

/* What libibverbs itself refuses, with IBV_REREG_MR_ERR_INPUT. Any other refusal is the device's. */
static int check_change(const struct sv_mr *mr, int flags, const struct sv_region *asked)
{
	if (mr->imported || mr->unmap)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "the region is imported, or on a dma-buf");
	struct sv_region region = sv_mr_region(mr);

	if (region.dm || region.null)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "the region is not of the host's memory");
	if ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!asked->length || !asked->address))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "IBV_REREG_MR_CHANGE_TRANSLATION needs addr and length");
	if (asked->access && !(flags & IBV_REREG_MR_CHANGE_ACCESS))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "access is given without IBV_REREG_MR_CHANGE_ACCESS");
	return sv_check_mask(&sv_rt.node.adapter, SV_BAD_ARGUMENT, "flags", (unsigned)flags,
			     IBV_REREG_MR_FLAGS_SUPPORTED);
}

/* Fills in the changed region. A refusal here leaves the old one as it was. */
static int plan_change(struct sv_mr *mr, int flags, struct ibv_pd *pd, const struct sv_region *asked,
		       struct sv_region *region)
{
	if (!sv_rt.node.adapter.limits.rereg_mr)
		return sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device cannot change a region");
	if (!flags)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "flags is 0");
	*region = sv_mr_region(mr);
	if ((flags & IBV_REREG_MR_CHANGE_PD) && (!pd || pd->context != mr->ibv.context))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT, "pd is NULL or of another context");
	if (flags & IBV_REREG_MR_CHANGE_TRANSLATION)
		*region = (struct sv_region){ .address = asked->address,
					      .length = asked->length,
					      .iova = asked->iova,
					      .access = region->access };
	if (flags & IBV_REREG_MR_CHANGE_ACCESS)
		region->access = asked->access;
	return check(region);
}

SV_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
	struct sv_region asked = {
		.address = addr, .length = length, .iova = (uintptr_t)addr, .access = (unsigned)access
	};
	struct sv_region region;
	int error = sv_call_begin(__func__, mr);

	if (!error)
		error = sv_object_check_own(&sv_rt.node.adapter, &sv_mr_of(mr)->object, "MR");
	if (!error && (error = check_change(sv_mr_of(mr), flags, &asked)))
		return sv_call_end(__func__, error), IBV_REREG_MR_ERR_INPUT;
	if (!error)
		error = plan_change(sv_mr_of(mr), flags, pd, &asked, &region);
	if (!error && (flags & IBV_REREG_MR_CHANGE_TRANSLATION))
		sv_posted_wrs_check_region(sv_mr_of(mr), __func__);
	if (!error)
		error = sv_mr_change(sv_mr_of(mr), flags & IBV_REREG_MR_CHANGE_PD ? pd : mr->pd, &region);
	return sv_call_end(__func__, error) ? IBV_REREG_MR_ERR_CMD : 0;
}

SV_EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	int error = sv_call_begin(__func__, mr);

	if (!error && sv_mr_of(mr)->imported)
		return sv_call_end(__func__, sv_mr_destroy_shared(sv_mr_of(mr)));
	if (!error && !sv_mr_of(mr)->object.users)
		sv_posted_wrs_check_region(sv_mr_of(mr), __func__);
	return sv_call_end(__func__, error ? error : sv_mr_destroy(sv_mr_of(mr)));
}

static int prefetch(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, bool must_succeed, const struct ibv_sge *sge)
{
	bool write = advice == IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE;
	struct sv_key_use use = { sge->lkey, pd->handle, 0, IBV_ACCESS_ON_DEMAND | (write ? IBV_ACCESS_LOCAL_WRITE : 0),
				  sge->addr, sge->length };
	struct iovec piece;
	uint64_t where;
	int error = sv_key_resolve(&sv_rt.node.adapter, &use, false, &piece);

	if (error)
		return sv_key_check(sv_key_find(sv_rt.node.adapter.records, use.key, false), &use, false) ==
				       SV_KEY_BOUNDS
			       ? EFAULT
			       : error;
	if (advice == IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT)
		return 0;
	struct sv_holds holds = sv_suspend(&sv_rt.datapath);
	bool done = sv_memory_populate(piece.iov_base, piece.iov_len, write) || !must_succeed ||
		    !sv_memory_check(piece.iov_base, piece.iov_len, write, &where);

	sv_resume(&sv_rt.datapath, &holds);
	if (done)
		return 0;
	return sv_refuse(sv_thread_why(), SV_UNMAPPED,
			 "the memory at %#" PRIx64 ", under lkey %#x, cannot be faulted in", where, sge->lkey);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags, struct ibv_sge *sges,
		     uint32_t count)
{
	static const char verb[] = "ibv_advise_mr";
	int error = sv_call_begin(verb, pd);

	if (!error &&
	    ((unsigned)advice > IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT || !sv_rt.node.adapter.limits.on_demand_paging))
		error = sv_refuse(sv_thread_why(), SV_UNSUPPORTED, "the device does not take this advice");
	if (!error)
		error = sv_check_mask(&sv_rt.node.adapter, SV_BAD_ARGUMENT, "flags", flags, IBV_ADVISE_MR_FLAG_FLUSH);
	for (uint32_t i = 0; !error && i < count; i++)
		error = prefetch(pd, advice, flags & IBV_ADVISE_MR_FLAG_FLUSH, &sges[i]);
	return sv_call_end(verb, error);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	static const char verb[] = "ibv_alloc_mw";
	struct sv_mw *mw = NULL;
	int error = sv_call_begin(verb, pd);

	if (!error)
		error = sv_mw_create(pd, type, &mw);
	return sv_call_end_with(verb, error, mw);
}

static int dealloc_mw(struct ibv_mw *mw)
{
	static const char verb[] = "ibv_dealloc_mw";
	int error = sv_call_begin(verb, mw);

	if (!error)
		sv_mw_destroy((struct sv_mw *)mw);
	return sv_call_end(verb, error);
}

/* Of a type 1 window, whose rkey the device chooses. */
static int bind_mw(struct ibv_qp *qp, struct ibv_mw *mw, struct ibv_mw_bind *bind)
{
	struct ibv_send_wr *bad, wr = {
		.wr_id = bind->wr_id,
		.opcode = IBV_WR_BIND_MW,
		.send_flags = bind->send_flags,
		.bind_mw = { mw, ibv_inc_rkey(mw->rkey), bind->bind_info },
	};
	int error = (sv_is_checked() ? sv_checked_post_chain : sv_post_chain)("ibv_bind_mw", sv_qp_of(qp), &wr, &bad,
									      false);

	if (!error)
		mw->rkey = wr.bind_mw.rkey;
	return error;
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t offset, const void *from, size_t length)
{
	static const char verb[] = "ibv_memcpy_to_dm";
	int error = sv_call_begin(verb, dm);

	return sv_call_end(verb, error ? error : sv_dm_copy((struct sv_dm *)dm, offset, (void *)from, length, true));
}

static int memcpy_from_dm(void *to, struct ibv_dm *dm, uint64_t offset, size_t length)
{
	static const char verb[] = "ibv_memcpy_from_dm";
	int error = sv_call_begin(verb, dm);

	return sv_call_end(verb, error ? error : sv_dm_copy((struct sv_dm *)dm, offset, to, length, false));
}

void sv_dm_ops(struct ibv_dm *dm)
{
	dm->memcpy_to_dm = memcpy_to_dm;
	dm->memcpy_from_dm = memcpy_from_dm;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
	static const char verb[] = "ibv_alloc_dm";
	struct sv_dm *dm = NULL;
	int error = sv_call_begin(verb, context);

	if (!error && !(error = sv_dm_create(context, attr, &dm))) {
		sv_dm_export(dm);
		sv_dm_ops(&dm->ibv);
	}
	return sv_call_end_with(verb, error, dm);
}

static int free_dm(struct ibv_dm *dm)
{
	static const char verb[] = "ibv_free_dm";
	int error = sv_call_begin(verb, dm);

	return sv_call_end(verb, error ? error : sv_dm_destroy_shared((struct sv_dm *)dm));
}

void sv_mr_ops(struct verbs_context *verbs)
{
	verbs->context.ops.alloc_mw = alloc_mw;
	verbs->context.ops.bind_mw = bind_mw;
	verbs->context.ops.dealloc_mw = dealloc_mw;
	verbs->advise_mr = advise_mr;
	verbs->alloc_null_mr = alloc_null_mr;
	verbs->alloc_dm = alloc_dm;
	verbs->free_dm = free_dm;
	verbs->reg_dm_mr = reg_dm_mr;
}
