/* Puts the connection manager's refusals, error events and transitions into words. */
#include "cma/cma.h"

#include "diag/log.h"

#include <stdio.h>

static const uint16_t spaces[] = { RDMA_PS_TCP, RDMA_PS_UDP, RDMA_PS_IB, RDMA_PS_IPOIB };

const char *sv_cma_space_name(unsigned space)
{
	static const char *const names[] = { "RDMA_PS_TCP", "RDMA_PS_UDP", "RDMA_PS_IB", "RDMA_PS_IPOIB" };

	for (size_t i = 0; i < SV_COUNT(spaces); i++) {
		if (spaces[i] == space)
			return names[i];
	}
	return NULL;
}

struct sv_gid_text sv_cma_ip_text(const uint8_t ip[16])
{
	struct sv_gid_text result = sv_gid_text(ip);

	if (sv_gid_is_ipv4(ip))
		snprintf(result.text, sizeof(result.text), "%u.%u.%u.%u", ip[12], ip[13], ip[14], ip[15]);
	return result;
}

struct sv_cma_text sv_cma_address_text(const struct sv_cma_address *address)
{
	struct sv_cma_text result;

	snprintf(result.text, sizeof(result.text), sv_gid_is_ipv4(address->ip) ? "%s:%u" : "[%s]:%u",
		 sv_cma_ip_text(address->ip).text, address->port);
	return result;
}

int sv_cma_refuse_state(const struct sv_cma_id *id, const char *needed)
{
	static const char *const phases[] = {
		[SV_CMA_ID_IDLE] = "is new",
		[SV_CMA_ID_BOUND] = "is bound",
		[SV_CMA_ID_LISTENING] = "is listening",
		[SV_CMA_ID_ADDRESS_RESOLVED] = "has its address resolved",
		[SV_CMA_ID_ROUTE_RESOLVED] = "has its route resolved",
		[SV_CMA_ID_CONNECTED] = "has a connection in the state ",
		[SV_CMA_ID_CLOSED] = "was closed with its event channel",
	};

	if (id->phase == SV_CMA_ID_INHERITED)
		return sv_refuse(sv_thread_why(), SV_INHERITED, "id %p belongs to the parent of this forked process",
				 (const void *)id);
	return sv_refuse(sv_thread_why(), SV_CM_STATE, "id %p %s%s; it must %s", (const void *)id, phases[id->phase],
			 id->conn ? sv_cm_state_name(id->conn->state) : "", needed);
}

void sv_cma_explain_event(const struct sv_cma_id *id, const char *event, int status)
{
	sv_explain(&id->cma->node->adapter, "%s with status %d on id %p (%s to %s)", event, status, (const void *)id,
		   sv_cma_address_text(&id->source).text, sv_cma_address_text(&id->destination).text);
}

static void say_no_listener(const struct sv_cma_id *id)
{
	const struct sv_cma_address *wanted = &id->destination;
	uint16_t space = id->endpoint.id.ps;

	sv_refuse(sv_thread_why(), SV_CONNECTION, "there is no listener on %s in %s", sv_cma_address_text(wanted).text,
		  sv_cma_space_name(space));
	if (!id->peer_is_here)
		return;
	if (sv_cma_port_holder(id->cma, space, wanted->ip, wanted->port)) {
		sv_why_add(sv_thread_why(), "; an id is bound to it, but has not called rdma_listen");
		return;
	}
	for (size_t i = 0; i < SV_COUNT(spaces); i++) {
		if (!sv_cma_port_is_bound_anywhere(id->cma, spaces[i], wanted->port))
			continue;
		sv_why_add(sv_thread_why(), "; port %u is bound %s%s", wanted->port,
			   spaces[i] == space ? "on another address" : "in ",
			   spaces[i] == space ? "" : sv_cma_space_name(spaces[i]));
		return;
	}
	sv_why_add(sv_thread_why(), "; the server must be running under softverbs, on the same fabric (%s)",
		   id->cma->node->fabric.path);
}

static const char *rejection_in_words(unsigned reason)
{
	switch (reason) {
	case SV_REJECT_NO_RESOURCES:
		return "the peer is out of resources";
	case SV_REJECT_TIMEOUT:
		return "the peer gave up waiting for our answer, or destroyed its id";
	case SV_REJECT_INVALID_COMM_ID:
		return "the peer no longer knows this connection";
	case SV_REJECT_INVALID_TRANSPORT:
		return "the peer does not have this type of QP";
	case SV_REJECT_STALE:
		return "the connection is stale: one of its QP numbers is still in another connection";
	case SV_REJECT_INVALID_GID:
		return "the peer does not have the GID that we asked for";
	case SV_REJECT_INVALID_MTU:
		return "the peer cannot use our path MTU";
	case SV_REJECT_CONSUMER:
		return "the peer refused: it called rdma_reject, destroyed its id, or listens for another qp_type";
	case SV_REJECT_VENDOR_OPTION:
		return "the peer refused our ECE options, with rdma_reject_ece";
	default:
		return "the peer's connection manager refused; the status is its reject reason";
	}
}

/* On the wire a peer has no slot. */
static bool is_to_this_process(const struct sv_cma_id *id)
{
	return id->peer.slot == id->cma->node->fabric.slot ||
	       (id->peer_is_here &&
		sv_cma_port_find(id->cma, id->endpoint.id.ps, id->destination.ip, id->destination.port));
}

/*
 * When two processes connect to each other at once, libfabric rejects one of the two, and says why in private data. The
 * rejection can overtake the peer's own request, so it is enough that this process listens for one.
 */
static bool is_crossing(const struct sv_cma_id *id, const struct sv_mad *rej)
{
	static const uint8_t no_data[SV_MAD_MAX_PRIVATE];
	const struct sv_cma_id *other;

	if (id->conn->passive || is_to_this_process(id) || !memcmp(rej->private_data, no_data, sizeof(no_data)))
		return false;
	LIST_FOREACH (other, &id->cma->ids, in_service) {
		if (other->phase == SV_CMA_ID_LISTENING)
			return true;
		if (other->conn && other->conn->passive && other->peer.slot == id->peer.slot &&
		    sv_gid_equal(other->destination.ip, id->destination.ip))
			return true;
	}
	return false;
}

static void say_peer_died(void)
{
	sv_refuse(sv_thread_why(), SV_CONNECTION, "the peer's process ended before the connection was made");
}

void sv_cma_explain_rejection(const struct sv_cma_id *id, const struct sv_mad *rej)
{
	if (id->conn->cause == SV_CM_BY_DEATH)
		say_peer_died();
	else if (rej->reason == SV_REJECT_INVALID_SERVICE_ID)
		say_no_listener(id);
	else if (rej->reason == SV_REJECT_CONSUMER && is_crossing(id, rej))
		return;
	else
		sv_refuse(sv_thread_why(), SV_CONNECTION, "%s", rejection_in_words(rej->reason));
	sv_cma_explain_event(id, "RDMA_CM_EVENT_REJECTED", rej->reason);
}

void sv_cma_explain_sidr_refusal(const struct sv_cma_id *id, const struct sv_mad *rep)
{
	if (id->conn->cause == SV_CM_BY_DEATH)
		say_peer_died();
	else if (rep->reason == SV_SIDR_UNSUPPORTED)
		say_no_listener(id);
	else
		sv_refuse(sv_thread_why(), SV_CONNECTION, "%s", rejection_in_words(SV_REJECT_CONSUMER));
	sv_cma_explain_event(id, "RDMA_CM_EVENT_UNREACHABLE", rep->reason);
}

void sv_cma_explain_silence(const struct sv_cma_id *id)
{
	const struct sv_cm_conn *conn = id->conn;

	if (conn->acknowledged)
		sv_refuse(
			sv_thread_why(), SV_CONNECTION, "the peer has our message, but its program did not %s in time",
			conn->passive ? "fetch the event, or call rdma_establish" : "call rdma_accept or rdma_reject");
	else
		sv_refuse(sv_thread_why(), SV_CONNECTION, "%s did not answer any of %u tries%s",
			  sv_cma_ip_text(id->destination.ip).text, conn->max_retries + 1U,
			  conn->peer.slot ? ""
					  : "; it needs a RoCE device or a program under softverbs run --roce, and UDP "
					    "port 4791 open both ways");
	sv_cma_explain_event(id, "RDMA_CM_EVENT_UNREACHABLE", -ETIMEDOUT);
}

void sv_cma_trace(const struct sv_cm_conn *conn, enum sv_cm_state from, const char *input)
{
	const struct sv_cma_id *id = conn->owner;

	sv_log_trace("CM %#x: %s -> %s on %s%s%s", conn->local_id, sv_cm_state_name(from),
		     sv_cm_state_name(conn->state), input, id ? ", peer " : "",
		     id ? sv_cma_address_text(&id->destination).text : "");
}
