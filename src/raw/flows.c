/* This process's flow rules. */
#include "raw/raw.h"

#include "base/names.h"
#include "core/address.h"
#include "datapath/locks.h"
#include "datapath/progress.h"
#include "os/system.h"

struct sv_flow *sv_flow_find(const struct sv_raw *raw, uint32_t id)
{
	struct sv_flow *flow = sv_table_get(&raw->flows, sv_rule_place(id));

	return flow && flow->rule.id == id ? flow : NULL;
}

static struct sv_interface *interface_of(const struct sv_flow *flow)
{
	struct sv_interface *interface = &flow->raw->interfaces[flow->rule.device];

	return interface->watch.fd >= 0 && !flow->rule.egress ? interface : NULL;
}

/* What arrived under the old rules is taken under them. */
static void catch_up(struct sv_raw *raw, struct sv_interface *interface)
{
	sv_progress_catch_up_all(raw->datapath);
	if (interface && interface->listening)
		sv_raw_interface_ready(&interface->watch);
}

static void admit(struct sv_flow *flow, bool on)
{
	struct sv_holds holds = sv_unlock_shards(flow->raw->datapath);

	if (interface_of(flow))
		sv_interface_admit(interface_of(flow), &flow->rule, on);
	sv_relock_shards(flow->raw->datapath, &holds);
}

static void show_in_listing(struct sv_flow *flow)
{
	struct sv_public *public = flow->raw->datapath->node->public;
	uint32_t index = sv_rule_place(flow->rule.id) - 1;
	struct sv_flow_record *record;

	if (index >= SV_COUNT(public->flows))
		return;
	record = flow->listed = &public->flows[index];
	record->qp_num = flow->rule.qp_num;
	record->priority = flow->rule.priority;
	record->device = flow->rule.device;
	record->frames = 0;
	sv_flow_rule_describe(&flow->rule, record->text, sizeof(record->text));
	sv_record_publish(&record->version);
	public->flows_used = (uint32_t)sv_max(public->flows_used, index + 1);
}

static void remove_from_table(struct sv_flow *flow)
{
	if (flow->listed)
		sv_record_withdraw(&flow->listed->version);
	sv_table_remove(&flow->raw->flows, sv_rule_place(flow->rule.id));
	if (!--flow->raw->flow_count)
		sv_rules_leave(&flow->raw->rules);
}

static void release(struct sv_auxiliary *auxiliary)
{
	struct sv_flow *flow = (struct sv_flow *)auxiliary;

	if (!sv_object_is_inherited(flow->qp->adapter, &auxiliary->object)) {
		catch_up(flow->raw, interface_of(flow));
		sv_rules_withdraw(&flow->raw->rules, flow->rule.id);
		admit(flow, false);
		remove_from_table(flow);
	}
	flow->qp->object.users--;
	if (flow->counters)
		flow->counters->auxiliary.object.users--;
}

static int check(const struct sv_qp *qp, const struct ibv_flow_attr *attr)
{
	struct sv_adapter *adapter = qp->adapter;
	uint32_t limit = adapter->limits.max_flows;
	int error;

	if ((error = sv_raw_check_device(qp->device)) || (error = sv_object_check_own(adapter, &qp->object, "QP")))
		return error;
	if (!qp->raw)
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "QP %u is of type %s; a rule needs IBV_QPT_RAW_PACKET", qp->ibv.qp_num,
				 sv_qp_type_name(qp->ibv.qp_type));
	if (sv_raw_of(adapter)->flow_count >= limit)
		return sv_refuse(sv_thread_why(), limit ? SV_EXHAUSTED : SV_UNSUPPORTED,
				 "the process has %u rules already, which is max_flows", limit);
	return sv_check_port(adapter, "port", attr->port);
}

static int check_counters(const struct sv_qp *qp, const struct sv_flow_counters *counters)
{
	if (counters && (counters->auxiliary.context != qp->ibv.context || !counters->point_count))
		return sv_refuse(sv_thread_why(), SV_BAD_ARGUMENT,
				 "the counters are of another context, or ibv_attach_counters_point_flow has not said "
				 "what they count");
	return 0;
}

static int listen_on(struct sv_raw *raw, struct sv_interface *interface)
{
	int error;

	if (!interface || interface->listening)
		return 0;
	if ((error = sv_interface_listen(interface)) ||
	    (error = sv_poller_add(&raw->datapath->io->poller, &interface->watch)))
		return sv_refuse_system(error, "receive from the packet socket");
	interface->listening = true;
	return 0;
}

static int install(struct sv_flow *flow)
{
	struct sv_raw *raw = flow->raw;
	int error = listen_on(raw, interface_of(flow));
	uint32_t place = error ? 0 : sv_table_add(&raw->flows, flow, SV_MAX_FLOWS + 1, 0);

	if (!place)
		return error ? error : sv_refuse(sv_thread_why(), SV_NO_MEMORY, "cannot record the rule");
	flow->rule.id = ++raw->flows_made << 16 | place;
	raw->flow_count++;
	catch_up(raw, interface_of(flow));
	if ((error = sv_rules_publish(&raw->rules, &flow->rule))) {
		remove_from_table(flow);
		return error;
	}
	admit(flow, true);
	show_in_listing(flow);
	return 0;
}

int sv_flow_create(struct sv_qp *qp, const struct ibv_flow_attr *attr, struct sv_flow **made)
{
	struct sv_flow_actions actions;
	struct sv_flow_rule rule;
	struct sv_flow *flow;
	int error;

	if ((error = check(qp, attr)) || (error = sv_flow_rule_read(attr, &rule, &actions, sv_thread_why())) ||
	    (error = check_counters(qp, (struct sv_flow_counters *)actions.counters)) ||
	    !(flow = sv_auxiliary_create(qp->ibv.context, "flow rule", sizeof(*flow), &error)))
		return error;
	rule.serial = sv_now();
	rule.qp_num = qp->ibv.qp_num;
	rule.device = qp->device->index;
	flow->auxiliary.ibv.flow = (struct ibv_flow){ .context = qp->ibv.context, .handle = flow->auxiliary.number };
	flow->raw = sv_raw_of(qp->adapter);
	flow->qp = qp;
	flow->counters = (struct sv_flow_counters *)actions.counters;
	flow->tag = actions.tag;
	flow->rule = rule;
	if ((error = install(flow))) {
		sv_auxiliary_destroy(&flow->auxiliary);
		return error;
	}
	flow->auxiliary.release = release;
	qp->object.users++;
	if (flow->counters)
		flow->counters->auxiliary.object.users++;
	*made = flow;
	return 0;
}
