/* The way into libibverbs and out again, which every exported call takes. */
#include "rdmacm/rdmacm.h"

#include <stdio.h>

const struct sv_private *_Atomic sv_rdmacm;

int sv_rdmacm_begin(const char *call)
{
	if (!sv_rdmacm)
		sv_rdmacm = sv_private_table(SV_PRIVATE_BUILD, SV_PRIVATE_SIZE);
	if (sv_rdmacm)
		return sv_rdmacm->enter(call);
	fprintf(stderr, "softverbs: %s: librdmacm.so.1 (%s) and libibverbs.so.1 come from different builds\n", call,
		SV_PRIVATE_BUILD);
	return ELIBBAD;
}

int sv_rdmacm_begin_on(const char *call, const struct rdma_cm_id *id)
{
	int error = sv_rdmacm_begin(call);

	return error ? error : sv_rdmacm->check_use(call, id);
}

int sv_rdmacm_end(const char *call, int error)
{
	if (sv_rdmacm)
		sv_rdmacm->leave(call, error);
	if (!error)
		return 0;
	errno = error;
	return -1;
}

int sv_rdmacm_from_verb(int error)
{
	sv_rdmacm->why()->text[0] = '\0';
	return error;
}
