/* Why something failed. One table gives each reason its errno, its completion status and its advice. */
#pragma once

#include "base/compiler.h"

#include <errno.h>
#include <infiniband/verbs.h>

/* X(name, errno of a refused call, status of a failed request, advice) */
#define SV_REASONS(X)                                                                                                  \
	X(BAD_ARGUMENT, EINVAL, IBV_WC_SUCCESS, "An argument is outside what the verb accepts.")                       \
	X(OVER_LIMIT, EINVAL, IBV_WC_SUCCESS, "Ask for no more than ibv_query_device or the creating call reported.")  \
	X(EXHAUSTED, ENOMEM, IBV_WC_SUCCESS, "The device holds as many of these as it can. Look for a leak.")          \
	X(NO_MEMORY, ENOMEM, IBV_WC_SUCCESS, "The process is out of memory.")                                          \
	X(QUEUE_FULL, ENOMEM, IBV_WC_SUCCESS,                                                                          \
	  "A send slot is free only once its own or a later completion has been polled. Signal and poll more often.")  \
	X(BAD_STATE, EINVAL, IBV_WC_SUCCESS, "Post receives from INIT on, and sends from RTS on.")                     \
	X(BAD_TRANSITION, EINVAL, IBV_WC_SUCCESS, "Give exactly the attributes that the transition takes.")            \
	X(BAD_ADDRESS, EINVAL, IBV_WC_SUCCESS, "On Ethernet set is_global, and a sgid_index that is in use.")          \
	X(IN_USE, EBUSY, IBV_WC_SUCCESS, "Destroy the objects that hold it first.")                                    \
	X(UNSUPPORTED, EOPNOTSUPP, IBV_WC_SUCCESS, "The device lacks the feature, and does not advertise it.")         \
	X(UNMAPPED, EFAULT, IBV_WC_SUCCESS, "Register only mapped memory, and writable memory for write access.")      \
	X(BAD_DESCRIPTOR, EBADF, IBV_WC_SUCCESS, "Pass an open descriptor, or -1 for a private XRC domain.")           \
	X(NO_DOMAIN, EAGAIN, IBV_WC_SUCCESS, "Pass O_CREAT, or wait for the process that creates the XRC domain.")     \
	X(INHERITED, EINVAL, IBV_WC_SUCCESS, "A forked child makes queues and regions of its own.")                    \
	X(SYSTEM, EIO, IBV_WC_SUCCESS, "A system call failed, and its errno is passed on.")                            \
	X(LOCAL_KEY, EINVAL, IBV_WC_LOC_PROT_ERR,                                                                      \
	  "Each SGE must lie in a live region of the queue's PD, by its lkey.")                                        \
	X(LOCAL_FAULT, EFAULT, IBV_WC_LOC_PROT_ERR, "Keep memory mapped for as long as it is registered.")             \
	X(LOCAL_LENGTH, EINVAL, IBV_WC_LOC_LEN_ERR,                                                                    \
	  "The buffer is too short for the message, or the message too long.")                                         \
	X(LOCAL_OPERATION, EINVAL, IBV_WC_LOC_QP_OP_ERR, "The request does not suit this QP.")                         \
	X(BAD_BIND, EINVAL, IBV_WC_MW_BIND_ERR, "A window needs a region of its PD with IBV_ACCESS_MW_BIND.")          \
	X(REMOTE_KEY, EACCES, IBV_WC_REM_ACCESS_ERR,                                                                   \
	  "Check the rkey, the range, and the rights of the region and QP.")                                           \
	X(REMOTE_INVALID, EINVAL, IBV_WC_REM_INV_REQ_ERR, "The responder found the request invalid.")                  \
	X(REMOTE_OPERATION, EIO, IBV_WC_REM_OP_ERR, "The responder could not use its own receive buffer.")             \
	X(RETRIES, ETIMEDOUT, IBV_WC_RETRY_EXC_ERR,                                                                    \
	  "The peer QP must exist, be in RTR or later, and point back here.")                                          \
	X(RNR_RETRIES, ETIMEDOUT, IBV_WC_RNR_RETRY_EXC_ERR, "Post receives before the peer sends.")                    \
	X(BAD_RESPONSE, EPROTO, IBV_WC_BAD_RESP_ERR, "The peer's answer does not fit the request.")                    \
	X(FLUSHED, ECANCELED, IBV_WC_WR_FLUSH_ERR, "Mend the first error; the flushes follow from it.")                \
	X(RENDEZVOUS, EMSGSIZE, IBV_WC_TM_RNDV_INCOMPLETE, "Software must finish this rendezvous and send the FIN.")   \
	X(CQ_OVERRUN, EOVERFLOW, IBV_WC_SUCCESS, "Make the CQ as large as all the queues that feed it.")               \
	X(DROPPED, EIO, IBV_WC_SUCCESS, "An unreliable message was dropped; its sender is not told.")                  \
	X(HANG, ETIMEDOUT, IBV_WC_SUCCESS, "The program waits for something that is not coming.")                      \
	X(CONNECTION, ECONNREFUSED, IBV_WC_SUCCESS, "softverbs ls shows who is listening; --trace shows each step.")   \
	X(CM_STATE, EINVAL, IBV_WC_SUCCESS, "Wait for each step's event before taking the next step.")                 \
	X(CM_PORT, EADDRINUSE, IBV_WC_SUCCESS, "Choose another port, or port 0 for any that is free.")                 \
	X(CM_ADDRESS, EADDRNOTAVAIL, IBV_WC_SUCCESS, "Use an address of this host, or --roce to reach another.")       \
	X(NOT_ETHERNET, EOPNOTSUPP, IBV_WC_SUCCESS, "Run with --roce, or with a profile that says ethernet = yes.")    \
	X(NOT_MAPPABLE, EINVAL, IBV_WC_SUCCESS, "Pass a descriptor that mmap takes, such as a memfd.")                 \
	X(NO_SUCH_HANDLE, ENOENT, IBV_WC_SUCCESS,                                                                      \
	  "Pass the handle of a live object of the context that was imported.")                                        \
	X(NO_ATTACH, EPERM, IBV_WC_SUCCESS,                                                                            \
	  "Start both under one softverbs run, or the exporter with --allow-ptrace.")                                  \
	X(INJECTED, EIO, IBV_WC_GENERAL_ERR, "The failure was asked for with --fault.")

enum sv_reason {
#define SV_REASON_NAME(name, error, status, advice) SV_##name,
	SV_REASONS(SV_REASON_NAME)
#undef SV_REASON_NAME
	SV_REASON_COUNT
};

struct sv_reason_info {
	const char *name;
	int error;
	enum ibv_wc_status status;
	const char *advice;
};

extern const struct sv_reason_info sv_reasons[SV_REASON_COUNT];

/* The device lacks the feature, which programs find out by trying. */
static inline bool sv_reason_is_absence(enum sv_reason reason)
{
	return reason == SV_UNSUPPORTED || reason == SV_NOT_ETHERNET;
}

#define SV_WHY_TEXT 640

/* A failure and its facts, written where they are known and read where the failure is reported. */
struct sv_why {
	enum sv_reason reason;
	char text[SV_WHY_TEXT];
};

/* Fills in `why` and returns the reason's errno, which is never 0. An argument must not point into `why`. */
sv_cold sv_printf(3, 4) int sv_refuse(struct sv_why *why, enum sv_reason reason, const char *format, ...);

/* Appends to the text. */
sv_cold sv_printf(2, 3) void sv_why_add(struct sv_why *why, const char *format, ...);
