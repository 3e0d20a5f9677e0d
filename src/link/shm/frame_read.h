/*
 * Reading a frame. The peer can change its ring at any moment, so each header is copied out once and then checked.
 * Inline, so that a caller's constant opcode folds in.
 */
#pragma once

#include "link/shm/frame.h"
#include "link/shm/shm.h"

/* Copies the header of a frame whose stamp has been seen. Returns whether it is part of a stream. */
static sv_always_inline bool sv_frame_peek(const void *cell, struct sv_frame *copy)
{
	const volatile struct sv_frame *frame = cell;

	copy->life_length = frame->life_length;
	copy->opcode_dest_qp = frame->opcode_dest_qp;
	copy->flags_psn = frame->flags_psn;
	copy->device_src_qp = frame->device_src_qp;
	copy->imm = frame->imm;
	copy->ack = frame->ack;
	return copy->life_length & SV_FRAME_STREAMING;
}

static sv_always_inline const uint8_t *sv_frame_extract(const uint8_t *at, void *part, size_t size)
{
	memcpy(part, at, size);
	return at + size;
}

static sv_always_inline void sv_frame_read_extensions(const uint8_t *at, struct sv_pkt *pkt, uint32_t traits,
						      unsigned flags, struct sv_path *path)
{
	struct sv_frame_operands operands;
	struct sv_frame_target target;
	struct sv_frame_remote remote;

	if (traits & SV_FRAME_TARGET) {
		at = sv_frame_extract(at, &target, sizeof(target));
		pkt->qkey = target.qkey_or_srq;
		if (traits & SV_HAS_DETH) {
			*path = (struct sv_path){ .slid = target.slid, .sl = target.sl };
			pkt->path = path;
		}
	}
	if (traits & SV_FRAME_REMOTE) {
		at = sv_frame_extract(at, &remote, sizeof(remote));
		pkt->va = remote.va;
		pkt->rkey = remote.rkey;
		pkt->dma_length = remote.dma_length;
	}
	if (traits & SV_FRAME_OPERANDS) {
		at = sv_frame_extract(at, &operands, sizeof(operands));
		pkt->value = operands.value;
		pkt->compare = operands.compare;
	}
	if (flags & SV_PKT_BY_REF) {
		at = sv_frame_extract(at, &pkt->by_ref, sizeof(pkt->by_ref));
		pkt->data = NULL;
	}
	if (flags & SV_FRAME_HAS_PATH) {
		sv_frame_extract(at, path, sizeof(*path));
		pkt->path = path;
	}
	atomic_signal_fence(memory_order_seq_cst); /* the compiler must not go back to the ring for a field */
}

static sv_always_inline bool sv_frame_is_well_formed(uint32_t traits, unsigned flags, uint32_t length)
{
	if (sv_likely(!(flags & (SV_PKT_BY_REF | SV_PKT_FROM_WIRE))))
		return traits && length <= SV_SHM_MAX_PAYLOAD;
	if (flags & SV_PKT_BY_REF)
		return (traits & (SV_IS_SEND | SV_IS_WRITE)) && !(traits & SV_HAS_DETH) && !(flags & SV_PKT_FROM_WIRE);
	return traits && length <= SV_SHM_MAX_PAYLOAD && (flags & SV_FRAME_HAS_PATH);
}

/* `opcode` and `flags` are the frame's own. Returns how many cells it takes, or 0 if it is malformed. */
static sv_always_inline uint32_t sv_frame_decode(const void *cell, uint32_t position, const struct sv_frame *frame,
						 uint8_t opcode, unsigned flags, struct sv_pkt *pkt,
						 struct sv_path *path)
{
	const uint8_t *start = cell;
	uint32_t traits = sv_traits[opcode];
	struct sv_frame_size size = sv_frame_size(traits, flags, sv_frame_length(frame));

	if (sv_unlikely(!sv_frame_is_well_formed(traits, flags, sv_frame_length(frame)) ||
			position % SV_RING_CELLS + size.cells > SV_RING_CELLS))
		return 0;
	pkt->opcode = opcode;
	pkt->flags = flags & SV_FRAME_PKT_FLAGS;
	pkt->mtu = (uint8_t)(frame->flags_psn >> (24 + SV_FRAME_MTU_SHIFT));
	pkt->syndrome = (uint8_t)(frame->imm >> 24);
	pkt->dest_qp = frame->opcode_dest_qp & 0xffffff;
	pkt->psn = frame->flags_psn & SV_PSN_MASK;
	pkt->src_qp = frame->device_src_qp & 0xffffff;
	pkt->life = (uint8_t)(frame->life_length >> SV_FRAME_LIFE_SHIFT);
	pkt->length = sv_frame_length(frame);
	pkt->imm = frame->imm;
	pkt->data = start + size.header;
	pkt->path = NULL;
	sv_frame_read_extensions(start + sizeof(*frame), pkt, traits, flags, path);
	return size.cells;
}
