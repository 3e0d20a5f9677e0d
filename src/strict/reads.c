/* The last few unpolled READs and atomics of each QP, and the requests and stores that may race with them. */
#include "strict/reads.h"

#include "base/names.h"
#include "core/diagnostics.h"
#include "datapath/datapath.h"
#include "diag/findings.h"
#include "diag/sanitizers.h"
#include "link/shm/direct.h"

#include <inttypes.h>
#include <libdeflate.h>
#include <stdlib.h>

enum {
	MOST_READS = SV_MAX_RD_ATOMIC, /* an adapter has finished any older one before it starts the newest */
	SMALL_READ = SV_CACHE_LINE,    /* programs watch flags and counters with these, and expect changes */
	MOST_SUMMED = 65536,           /* of a source: the cost of a READ, against a change further on */
};

struct pending_read {
	uint64_t wr_id, remote_addr;
	uint32_t ordinal, rkey, length;
	uint8_t opcode;
	bool summed;
	uint32_t checksum;
	struct ibv_sge local; /* the first */
	const char *call;
	struct sv_backtrace posted;
};

struct sv_pending_reads {
	uint32_t first, end;
	uint32_t last_store; /* the ordinal of the last request that was not a READ */
	bool warned;
	struct pending_read at[MOST_READS];
};

static bool is_polled(const struct sv_qp *qp, uint32_t ordinal)
{
	return (int32_t)(atomic_load_explicit(&qp->sq.program_freed, memory_order_relaxed) - ordinal) >= 0;
}

/* Looks at the peer's memory, where it is on this host and may be attached to. */
static bool sum_source(const struct sv_qp *qp, const struct pending_read *read, uint32_t *checksum)
{
	static uint8_t bytes[MOST_SUMMED];
	struct sv_peer *peer = qp->route.kind == SV_ROUTE_LOCAL && qp->ibv.qp_type == IBV_QPT_RC
				       ? sv_io_of(qp->shard)->shm.by_endpoint[qp->req.peer]
				       : NULL;
	const struct sv_records *records = peer ? sv_direct_records(peer) : NULL;
	struct iovec piece = { bytes, sv_min(read->length, sizeof(bytes)) };

	if (!records)
		return false;

	struct sv_remote_range range = {
		.qp_num = qp->attr.dest_qp_num,
		.qp_version = atomic_load_explicit(&records->qps[sv_index_of(qp->attr.dest_qp_num)].version,
						   memory_order_acquire),
		.use = { .key = read->rkey,
			 .access = IBV_ACCESS_REMOTE_READ,
			 .iova = read->remote_addr,
			 .length = piece.iov_len },
	};

	if (!sv_direct_copy(peer, &range, SV_DIRECT_READ, &piece, 1))
		return false;
	sv_sanitizer_define((uintptr_t)bytes, piece.iov_len);
	*checksum = libdeflate_crc32(0, bytes, piece.iov_len);
	return true;
}

static bool overlap(uint64_t a, uint64_t a_length, uint64_t b, uint64_t b_length)
{
	return a_length && b_length && a < b + b_length && b < a + a_length;
}

static bool fetches(const struct sv_wqe *wqe)
{
	return (wqe->flags & SV_WQE_RD_ATOMIC) && (wqe->flags & SV_WQE_ONE_SIDED);
}

static bool changes_source(const struct sv_wqe *wqe, const struct pending_read *read)
{
	bool stores = wqe->opcode == IBV_WR_RDMA_WRITE || wqe->opcode == IBV_WR_RDMA_WRITE_WITH_IMM ||
		      ((wqe->flags & SV_WQE_RD_ATOMIC) && wqe->opcode != IBV_WR_RDMA_READ);

	return stores && read->opcode == IBV_WR_RDMA_READ && wqe->rkey == read->rkey &&
	       overlap(wqe->remote_addr, wqe->length, read->remote_addr, read->length);
}

static bool sends_result(const struct sv_wqe *wqe, const struct pending_read *read)
{
	for (unsigned i = 0; i < wqe->sge_count && !fetches(wqe); i++)
		if (wqe->sge[i].lkey == read->local.lkey &&
		    overlap(wqe->sge[i].addr, wqe->sge[i].length, read->local.addr, read->local.length))
			return true;
	return false;
}

/* Returns whether it made a report. */
static bool check_fence(const struct sv_qp *qp, const struct sv_wqe *wqe, const struct pending_read *read,
			const char *call)
{
	bool remote = changes_source(wqe, read);

	if (!remote && !sends_result(wqe, read))
		return false;
	sv_finding_report(SV_FINDING_FENCE, call, &(struct sv_earlier_call){ "the earlier post", &read->posted },
			  "%s: %s wr_id %" PRIu64 " needs IBV_SEND_FENCE, since %s wr_id %" PRIu64
			  " has not been polled\nit %s the %u bytes at %#" PRIx64 " that the earlier request %s",
			  sv_qp_name(qp).text, sv_wr_opcode_name(wqe->opcode), wqe->wr_id,
			  sv_wr_opcode_name(read->opcode), read->wr_id, remote ? "changes some of" : "sends some of",
			  remote ? read->length : read->local.length, remote ? read->remote_addr : read->local.addr,
			  remote ? "reads at the peer, and may do so first" : "fills, and may be too soon");
	return true;
}

static void add(struct sv_qp *qp, struct sv_pending_reads *reads, const struct sv_wqe *wqe, const char *call)
{
	struct pending_read *read = &reads->at[reads->end++ % MOST_READS];

	reads->first += reads->end - reads->first > MOST_READS;
	*read = (struct pending_read){
		.wr_id = wqe->wr_id,
		.remote_addr = wqe->remote_addr,
		.ordinal = wqe->ordinal,
		.rkey = wqe->rkey,
		.length = wqe->length,
		.opcode = wqe->opcode,
		.local = wqe->sge_count ? wqe->sge[0] : (struct ibv_sge){ 0 },
		.call = call,
	};
	sv_backtrace_take(&read->posted);
	/* An earlier request of this QP may rightly have yet to change the source. */
	read->summed = wqe->opcode == IBV_WR_RDMA_READ && wqe->length > SMALL_READ && !reads->warned &&
		       is_polled(qp, reads->last_store) && sum_source(qp, read, &read->checksum);
}

void sv_reads_post(struct sv_qp *qp, uint32_t first, const char *call)
{
	struct sv_qp_diagnostics *state = &qp->object.diagnostics->qp;

	for (uint32_t count = first; count != qp->sq.posted && qp->state != IBV_QPS_ERR; count++) {
		const struct sv_wqe *wqe = sv_sq_at(&qp->sq, count);

		if ((wqe->flags & SV_WQE_DEVICE) || (!state->reads && !fetches(wqe)))
			continue;
		if (!state->reads && (state->reads = calloc(1, sizeof(*state->reads))))
			state->reads->last_store = wqe->ordinal - 1;

		struct sv_pending_reads *reads = state->reads;

		if (!reads)
			return;
		for (uint32_t i = reads->first; i != reads->end; i++) {
			const struct pending_read *read = &reads->at[i % MOST_READS];

			if ((wqe->flags & IBV_SEND_FENCE) ||
			    (!is_polled(qp, read->ordinal) && check_fence(qp, wqe, read, call))) {
				reads->first = reads->end;
				break;
			}
		}
		if (wqe->opcode != IBV_WR_RDMA_READ)
			reads->last_store = wqe->ordinal;
		if (fetches(wqe))
			add(qp, reads, wqe, call);
	}
}

void sv_reads_polled(struct sv_qp *qp, enum ibv_wc_status status)
{
	struct sv_pending_reads *reads = qp->object.diagnostics ? qp->object.diagnostics->qp.reads : NULL;

	while (reads && reads->first != reads->end && is_polled(qp, reads->at[reads->first % MOST_READS].ordinal)) {
		const struct pending_read *read = &reads->at[reads->first++ % MOST_READS];
		uint32_t checksum;

		if (status || !read->summed || reads->warned || !sum_source(qp, read, &checksum) ||
		    checksum == read->checksum)
			continue;
		reads->warned = true;
		sv_finding_report(SV_WARNING_READ_SOURCE, NULL, &(struct sv_earlier_call){ read->call, &read->posted },
				  "%s: the source of IBV_WR_RDMA_READ wr_id %" PRIu64
				  " changed before its completion was polled\nit is %u bytes at %#" PRIx64
				  " at the peer, with rkey 0x%x; an adapter may return the old bytes, the new or a mix",
				  sv_qp_name(qp).text, read->wr_id, read->length, read->remote_addr, read->rkey);
	}
}

void sv_reads_forget(struct sv_qp *qp)
{
	if (!qp->object.diagnostics)
		return;
	free(qp->object.diagnostics->qp.reads);
	qp->object.diagnostics->qp.reads = NULL;
}
