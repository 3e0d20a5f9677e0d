/* The headers and meaning of every opcode. */
#include "packet/pkt.h"

#define WHOLE (SV_STARTS | SV_ENDS)
#define SEND (SV_IS_REQUEST | SV_IS_SEND | SV_HAS_PAYLOAD)
#define WRITE (SV_IS_REQUEST | SV_IS_WRITE | SV_HAS_PAYLOAD)
#define READ_RESPONSE (SV_IS_RESPONSE | SV_IS_READ | SV_HAS_PAYLOAD)

/* clang-format off */
/*
 * `extra` is the header that every request of the transport has. ibv_wr_post(3) gives UC a SEND with invalidate, for
 * which the specification has no opcodes, so it takes those that follow from RC's.
 */
#define CONNECTED(transport, extra) \
	[(transport) | SV_SEND_FIRST]           = (extra) | SEND | SV_STARTS, \
	[(transport) | SV_SEND_MIDDLE]          = (extra) | SEND, \
	[(transport) | SV_SEND_LAST]            = (extra) | SEND | SV_ENDS, \
	[(transport) | SV_SEND_LAST_IMM]        = (extra) | SEND | SV_ENDS | SV_HAS_IMM, \
	[(transport) | SV_SEND_ONLY]            = (extra) | SEND | WHOLE, \
	[(transport) | SV_SEND_ONLY_IMM]        = (extra) | SEND | WHOLE | SV_HAS_IMM, \
	[(transport) | SV_SEND_LAST_INV]        = (extra) | SEND | SV_ENDS | SV_HAS_IETH, \
	[(transport) | SV_SEND_ONLY_INV]        = (extra) | SEND | WHOLE | SV_HAS_IETH, \
	[(transport) | SV_WRITE_FIRST]          = (extra) | WRITE | SV_STARTS | SV_HAS_RETH, \
	[(transport) | SV_WRITE_MIDDLE]         = (extra) | WRITE, \
	[(transport) | SV_WRITE_LAST]           = (extra) | WRITE | SV_ENDS, \
	[(transport) | SV_WRITE_LAST_IMM]       = (extra) | WRITE | SV_ENDS | SV_HAS_IMM, \
	[(transport) | SV_WRITE_ONLY]           = (extra) | WRITE | WHOLE | SV_HAS_RETH, \
	[(transport) | SV_WRITE_ONLY_IMM]       = (extra) | WRITE | WHOLE | SV_HAS_RETH | SV_HAS_IMM

#define RELIABLE(transport, extra) \
	CONNECTED(transport, extra), \
	[(transport) | SV_READ_REQUEST]         = (extra) | SV_IS_REQUEST | WHOLE | SV_IS_READ | SV_HAS_RETH, \
	[(transport) | SV_COMPARE_SWAP]         = (extra) | SV_IS_REQUEST | WHOLE | SV_HAS_ATOMICETH, \
	[(transport) | SV_FETCH_ADD]            = (extra) | SV_IS_REQUEST | WHOLE | SV_HAS_ATOMICETH, \
	[(transport) | SV_FLUSH]                = (extra) | SV_IS_REQUEST | WHOLE | SV_HAS_FETH | SV_HAS_RETH, \
	[(transport) | SV_ATOMIC_WRITE]         = (extra) | SV_IS_REQUEST | WHOLE | SV_HAS_RETH | SV_HAS_PAYLOAD, \
	[(transport) | SV_READ_RESPONSE_FIRST]  = READ_RESPONSE | SV_STARTS | SV_HAS_AETH, \
	[(transport) | SV_READ_RESPONSE_MIDDLE] = READ_RESPONSE, \
	[(transport) | SV_READ_RESPONSE_LAST]   = READ_RESPONSE | SV_ENDS | SV_HAS_AETH, \
	[(transport) | SV_READ_RESPONSE_ONLY]   = READ_RESPONSE | WHOLE | SV_HAS_AETH, \
	[(transport) | SV_ACK]                  = SV_IS_RESPONSE | WHOLE | SV_HAS_AETH, \
	[(transport) | SV_ATOMIC_ACK]           = SV_IS_RESPONSE | WHOLE | SV_HAS_AETH | SV_HAS_ATOMICACKETH

const uint32_t sv_traits[256] = {
	RELIABLE(SV_RC, 0),
	RELIABLE(SV_XRC, SV_HAS_XRCETH),
	CONNECTED(SV_UC, 0),
	[SV_UD | SV_SEND_ONLY]     = SV_HAS_DETH | SEND | WHOLE,
	[SV_UD | SV_SEND_ONLY_IMM] = SV_HAS_DETH | SEND | WHOLE | SV_HAS_IMM,
	[SV_NOTE_DROPPED]          = SV_IS_NOTE | SV_HAS_PAYLOAD,
	[SV_NOTE_FRAME]            = SV_IS_NOTE | SV_IS_SEND | SV_HAS_PAYLOAD,
	[SV_NOTE_TARGET_EVENT]     = SV_IS_NOTE,
};
/* clang-format on */
