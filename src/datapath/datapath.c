/* Opening the shards and the UDP link to traffic, closing them, and shutting peers' copies out. */
#include "datapath/fastpath.h"
#include "datapath/progress.h"
#include "datapath/routing.h"
#include "datapath/thread.h"
#include "device/gids.h"
#include "link/shm/direct.h"
#include "os/descriptor.h"
#include "os/ptracer.h"

#include <sys/eventfd.h>
#include <unistd.h>

static bool has_counters(const struct sv_io *io)
{
	return io->datapath->node->joined && (io->datapath->node->fabric.counted >> io->shard.index & 1);
}

void sv_datapath_place_counters(struct sv_datapath *datapath)
{
	static struct sv_endpoint_counters spare;
	struct sv_node *node = datapath->node;

	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++) {
		io->shard.counters =
			has_counters(io) ? node->fabric.counters[sv_endpoint(node->fabric.slot, io->shard.index)].device
					 : spare.device;
		for (uint32_t index = 1; index < io->shard.qps.used; index++) {
			struct sv_qp *qp = sv_table_get(&io->shard.qps, index);

			if (qp)
				qp->counters = &qp->shard->counters[qp->device->index];
		}
	}
	for (unsigned i = 0; i < SV_MAX_DEVICES; i++)
		node->devices[i].counters = &datapath->io[0].shard.counters[i];
}

void sv_datapath_init(struct sv_datapath *datapath, struct sv_node *node)
{
	datapath->node = node;
	datapath->pages_fd = -1;
	for (unsigned i = 0; i < SV_SHARDS; i++) {
		struct sv_io *io = &datapath->io[i];

		io->datapath = datapath;
		io->joined_to = (uint8_t)i;
		atomic_store_explicit(&io->leader, datapath->io, memory_order_relaxed);
		sv_shard_init(&io->shard, &node->adapter, i);
		sv_progress_reset(io);
	}
	datapath->io[0].used = true;
	sv_xrc_init(&datapath->xrc, node, &datapath->io[0].shm);
	sv_datapath_place_counters(datapath);
}

static int open_links(struct sv_io *io)
{
	struct sv_datapath *datapath = io->datapath;
	struct sv_node *node = datapath->node;
	struct sv_shm *shm = &io->shm;
	int error;

	shm->shard = io->shard.index;
	shm->user = (struct sv_shm_user){ sv_deliver_from_link, sv_fastpath_receive, sv_peer_ending,
					  sv_peer_died,         sv_peer_dropped,     sv_thread_ring };
	shm->fabric = &node->fabric;
	shm->poller = &io->poller;
	shm->public = node->public;
	shm->public_fd = node->public_fd;
	shm->pages_fd = datapath->pages_fd;
	if ((error = sv_shm_open(shm))) {
		shm->fabric = NULL;
		return error;
	}
	for (struct sv_io *other = datapath->io; other < datapath->io + SV_SHARDS && !error; other++)
		if (sv_io_is_open(other))
			error = sv_shm_connect_shards(shm, &other->shm);
	if (error)
		sv_shm_close(shm);
	return error;
}

static int open_shard(struct sv_io *io)
{
	int error = sv_fabric_reserve_counters(&io->datapath->node->fabric, io->shard.index);

	if (error)
		return sv_refuse_system(error, "make room for counters in the fabric's directory");
	if ((error = sv_poller_open(&io->poller)))
		return sv_refuse_system(error, "make an epoll descriptor");
	if ((error = open_links(io))) {
		close(io->poller.fd);
		return sv_refuse_system(error, "listen for the fabric's other processes");
	}
	if (!io->shard.index)
		sv_ports_watch(io->datapath->node, &io->poller);
	/* Pairs with the acquire in sv_io_is_open(): the thread finds the poller without the lock. */
	atomic_store_explicit(&io->open, true, memory_order_release);
	sv_datapath_place_counters(io->datapath);
	sv_progress_announce(sv_io_leader(io));
	return 0;
}

static int open_first_shard(struct sv_datapath *datapath)
{
	int error;

	datapath->thread.alarm_fd = sv_own_fd(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	if (datapath->thread.alarm_fd < 0)
		return sv_refuse_system(errno, "make an eventfd");
	if ((error = open_shard(datapath->io)))
		close(datapath->thread.alarm_fd);
	else
		sv_ptracer_admit(&datapath->node->settings);
	return error;
}

static int open_wire(struct sv_datapath *datapath)
{
	struct sv_wire_user user = { datapath->node, &datapath->io[0].poller, sv_deliver_from_wire };
	struct sv_holds holds = sv_unlock_shards(datapath);
	struct sv_wire *wire;
	int error = sv_wire_open(&user, &wire);

	sv_relock_shards(datapath, &holds);
	if (error || (error = sv_wire_start(wire)))
		return error;
	datapath->io[0].wire = wire;
	sv_progress_announce(datapath->io);
	return 0;
}

static int start_thread(struct sv_datapath *datapath)
{
	int error = datapath->thread.started ? 0 : sv_thread_start(datapath);

	return error ? sv_refuse_system(error, "start the progress thread") : 0;
}

int sv_datapath_watch_ports(struct sv_datapath *datapath)
{
	int error = sv_io_is_open(datapath->io) ? 0 : open_first_shard(datapath);

	return error ? error : start_thread(datapath);
}

int sv_datapath_activate(struct sv_datapath *datapath)
{
	int error = sv_io_is_open(datapath->io) ? 0 : open_first_shard(datapath);

	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS && !error; io++)
		if (io->used && !sv_io_is_open(io))
			error = open_shard(io);
	for (const struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS && !error; io++)
		if (io->shard.borrower && (error = sv_shm_borrow(&sv_io_of(io->shard.borrower)->shm, io->shard.index)))
			sv_refuse_system(error, "make a link in the fabric's directory");
	if (!error && datapath->node->settings.roce && !sv_datapath_wire(datapath))
		error = open_wire(datapath);
	return error ? error : start_thread(datapath);
}

void sv_datapath_close(struct sv_datapath *datapath, bool forked)
{
	if (sv_datapath_wire(datapath))
		sv_wire_close(sv_datapath_wire(datapath), forked);
	if (sv_io_is_open(datapath->io))
		close(datapath->thread.alarm_fd);
	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++) {
		if (sv_io_is_open(io)) {
			(forked ? sv_shm_forget : sv_shm_close)(&io->shm);
			close(io->poller.fd);
		}
		atomic_store_explicit(&io->open, false, memory_order_relaxed);
		io->wire = NULL;
		io->waiters = 0;
		sv_progress_reset(io);
	}
	sv_ports_unwatch(datapath->node);
	sv_xrc_close(&datapath->xrc, forked);
	sv_groups_reset(datapath);
	datapath->thread.started = false;
	datapath->thread.leaving = 0;
}

/* Peers reach a QP only by the links of its own shard. */
static bool try_revoke(struct sv_datapath *datapath, const struct sv_qp *qp, struct sv_revocation *revocation)
{
	if (qp)
		return sv_direct_revoke(&sv_io_of(qp->shard)->shm, revocation);
	for (struct sv_io *io = datapath->io; io < datapath->io + SV_SHARDS; io++)
		if (sv_io_is_open(io) && !sv_direct_revoke(&io->shm, revocation))
			return false;
	return true;
}

void sv_datapath_revoke(struct sv_adapter *adapter, uint32_t key_index, const struct sv_qp *qp, bool may_unlock)
{
	struct sv_revocation revocation = { .key_index = key_index, .qp_num = qp ? qp->ibv.qp_num : 0 };
	struct sv_datapath *datapath = sv_datapath_of(adapter);

	while (!try_revoke(datapath, qp, &revocation)) {
		struct sv_holds holds = may_unlock ? sv_unlock_shards(datapath) : (struct sv_holds){ 0 };

		sv_direct_await(&revocation);
		sv_relock_shards(datapath, &holds);
	}
}
