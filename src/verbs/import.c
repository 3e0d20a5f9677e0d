/* Importing the objects of a context that another holder of its descriptor made. */
#include "import/objects.h"

#include "verbs/call.h"
#include "verbs/ops.h"

SV_EXPORT struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
	struct sv_pd *pd = NULL;
	int error = sv_call_begin(__func__, context);

	if (!error)
		error = sv_pd_import(context, pd_handle, &pd);
	return sv_call_end_with(__func__, error, pd);
}

SV_EXPORT struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
	struct sv_mr *mr = NULL;
	int error = sv_call_begin(__func__, pd);

	if (!error)
		error = sv_mr_import(sv_pd_of(pd), mr_handle, &mr);
	return sv_call_end_with(__func__, error, mr);
}

SV_EXPORT struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
	struct sv_dm *dm = NULL;
	int error = sv_call_begin(__func__, context);

	if (!error && !(error = sv_dm_import(context, dm_handle, &dm)))
		sv_dm_ops(&dm->ibv);
	return sv_call_end_with(__func__, error, dm);
}

SV_EXPORT void ibv_unimport_pd(struct ibv_pd *pd)
{
	int error = sv_call_begin(__func__, pd);

	if (!error)
		sv_pd_unimport(sv_pd_of(pd));
	sv_call_end(__func__, error);
}

SV_EXPORT void ibv_unimport_mr(struct ibv_mr *mr)
{
	int error = sv_call_begin(__func__, mr);

	if (!error)
		sv_mr_unimport(sv_mr_of(mr));
	sv_call_end(__func__, error);
}

SV_EXPORT void ibv_unimport_dm(struct ibv_dm *dm)
{
	int error = sv_call_begin(__func__, dm);

	if (!error)
		sv_dm_unimport((struct sv_dm *)dm);
	sv_call_end(__func__, error);
}
