/* Address handles and multicast attachments. */
#include "datapath/progress.h"
#include "mcast/groups.h"
#include "os/neighbour.h"
#include "process/held_back.h"
#include "verbs/call.h"

SV_EXPORT struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	struct sv_ah *ah = NULL;
	int error = sv_call_begin(__func__, pd);

	sv_held_back_describe(attr->is_global ? attr->grh.dgid.global.interface_id : attr->dlid, 0);
	if (!error)
		error = sv_ah_create(pd, attr, &ah);
	return sv_call_end_with(__func__, error, ah);
}

SV_EXPORT int ibv_destroy_ah(struct ibv_ah *ah)
{
	int error = sv_call_begin(__func__, ah);

	if (!error)
		sv_ah_destroy(sv_ah_of(ah));
	return sv_call_end(__func__, error);
}

static int reverse(struct ibv_context *context, uint8_t port, const struct ibv_wc *wc, const struct ibv_grh *grh,
		   struct ibv_ah_attr *attr)
{
	int error = sv_check_port(&sv_rt.node.adapter, "port_num", port);

	if (!error)
		error = sv_grh_reverse(sv_context_of(context)->device, wc, grh, attr);
	attr->port_num = port;
	return error;
}

SV_EXPORT int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc, struct ibv_grh *grh,
				  struct ibv_ah_attr *ah_attr)
{
	int error = sv_call_begin(__func__, context);

	return sv_call_end(__func__, error ? error : reverse(context, port_num, wc, grh, ah_attr)) ? -1 : 0;
}

SV_EXPORT struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh,
					       uint8_t port_num)
{
	struct ibv_ah_attr attr;
	struct sv_ah *ah = NULL;
	int error = sv_call_begin(__func__, pd);

	if (!error && !(error = reverse(pd->context, port_num, wc, grh, &attr)))
		error = sv_ah_create(pd, &attr, &ah);
	return sv_call_end_with(__func__, error, ah);
}

static int find_source(struct sv_device *device, const struct ibv_ah_attr *attr, struct sv_route *route)
{
	struct ibv_ah_attr global = *attr;

	if (!device->ethernet)
		return sv_refuse(sv_thread_why(), SV_BAD_ADDRESS, "the port is InfiniBand, which has no MAC addresses");
	global.is_global = 1;
	return sv_route_create(device, &global, route);
}

/* Gives a negative errno. The device itself needs no MAC address, since the host's IP stack sends its packets. */
SV_EXPORT int ibv_resolve_eth_l2_from_gid(struct ibv_context *context, struct ibv_ah_attr *attr,
					  uint8_t eth_mac[ETHERNET_LL_SIZE], uint16_t *vid)
{
	struct sv_route route = { 0 };
	int error = sv_call_begin(__func__, context);

	if (error || (error = find_source(sv_context_of(context)->device, attr, &route)))
		return -sv_call_end(__func__, error);
	struct sv_holds holds = sv_suspend(&sv_rt.datapath);

	error = sv_neighbour_find(&route.path, eth_mac);
	if (!error && vid)
		*vid = sv_neighbour_vlan(route.path.ifindex);
	sv_resume(&sv_rt.datapath, &holds);
	if (error)
		sv_refuse(sv_thread_why(), SV_BAD_ADDRESS, "no neighbour answers for %s",
			  sv_gid_text(route.path.dgid).text);
	return -sv_call_end(__func__, error);
}

SV_EXPORT int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid)
{
	int error = sv_call_begin(__func__, qp);

	return sv_call_end(__func__, error ? error : sv_group_attach(&sv_rt.mcast, sv_qp_of(qp), gid->raw, lid));
}

SV_EXPORT int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, sv_unused uint16_t lid)
{
	int error = sv_call_begin(__func__, qp);

	sv_progress_catch_up_all(&sv_rt.datapath);
	return sv_call_end(__func__, error ? error : sv_group_detach(&sv_rt.mcast, sv_qp_of(qp), gid->raw));
}
