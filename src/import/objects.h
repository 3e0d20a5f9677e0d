/*
 * Sharing PDs, regions and device memory. Each holder has a structure of its own. Destroying the object through any
 * of them ends it for all, and unimporting frees only the structure.
 *
 * These are for a control call. Those that return an int give an errno, with the facts in sv_thread_why().
 */
#pragma once

#include "core/keys.h"

/* Each lists a new object in its context's file. If that fails the object still works, but cannot be imported. */
void sv_pd_export(struct sv_pd *pd);
void sv_dm_export(struct sv_dm *dm);

int sv_pd_import(struct ibv_context *context, uint32_t handle, struct sv_pd **made);
int sv_mr_import(struct sv_pd *pd, uint32_t handle, struct sv_mr **made);
int sv_dm_import(struct ibv_context *context, uint32_t handle, struct sv_dm **made);

/* A structure that other objects still use, or that stands for a live object of this process, stays until the close. */
void sv_pd_unimport(struct sv_pd *pd);
void sv_mr_unimport(struct sv_mr *mr);
void sv_dm_unimport(struct sv_dm *dm);

/* These destroy the object for every holder. The second is only for an imported region. */
int sv_pd_destroy_shared(struct sv_pd *pd);
int sv_mr_destroy_shared(struct sv_mr *mr);
int sv_dm_destroy_shared(struct sv_dm *dm);
