#!/bin/bash
# The view of /sys/class/infiniband and /dev/infiniband, through the shell, coreutils and Python.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need ibv_devinfo ibv_rc_pingpong lstopo-no-graphics rdma
sys=/sys/class/infiniband
port=$sys/softverbs0/ports/1

# shows EXPECTED [OPTION]... -- COMMAND...
shows() {
	local got
	got=$(softverbs run "${@:2}" 2>&1 | xargs) || true
	[[ $got == "$1" ]] || sv_fail "${*:2} gave '$got', not '$1'"
}

shows softverbs0 -- ls $sys
shows 'softverbs0 softverbs1' --devices 2 -- ls $sys/
shows softverbs0 -- ls $sys
shows '4: ACTIVE InfiniBand 0xffff' -- cat $port/state $port/link_layer $port/./gids/..//pkeys/0
shows 'Ethernet RoCE v2 lo 0000:0000:0000:0000:0000:ffff:7f00:0001' --roce=lo -- \
	cat $port/link_layer $port/gid_attrs/{types,ndevs}/0 $port/gids/0
shows lo --roce=lo -- ls $sys/softverbs0/device/net
shows "$port/state" -- bash -c "echo $sys/*/ports/*/state"
shows "$port/state" -- /usr/bin/python3 -c "import glob; print(*glob.glob('$sys/*/ports/*/state'))"
shows "$port/state" -- "$SV_BUILD/tests/product/glob" "$sys/*/ports/*/state"
shows yes -- sh -c 'cd /dev/infiniband && test -c uverbs0 -a -r uverbs0 -a -w /dev/infiniband/uverbs0 && echo yes'
sv_run long softverbs run -- ls -laR $sys $sys/softverbs0/ /dev/infiniband/
sv_refute long '^ls:'

sv_run devinfo softverbs run -- ibv_devinfo
sv_expect devinfo "node_guid:\s+$(softverbs run -- cat $sys/softverbs0/node_guid)"
sv_expect devinfo "port_lid:\s+$(($(softverbs run -- cat $port/lid)))\$"

guid=$(softverbs run -- cat $sys/softverbs0/node_guid) lid=$(($(softverbs run -- cat $port/lid)))
sv_run devices softverbs run --devices 2 -- rdma dev
sv_expect devices "^0: softverbs0: node_type ca .*node_guid $guid "
sv_expect devices '^1: softverbs1: '
sv_run link softverbs run --devices 2 -- rdma link show softverbs0/1
sv_expect link "^link softverbs0/1 .*lid $lid .*state ACTIVE physical_state LINK_UP"
sv_refute link softverbs1
softverbs run --roce=lo -- rdma -j link show | python3 -c '
import json, sys
(link,) = json.load(sys.stdin)
assert (link["ifname"], link["port"], link["state"], link["netdev"]) == ("softverbs0", 1, "ACTIVE", "lo"), link'
sv_run resources softverbs run -- sh -c '! rdma resource'
sv_expect resources 'not supported'

sv_run topology softverbs run --devices 2 -- lstopo-no-graphics --verbose --only osdev
sv_expect topology "OpenFabrics.*NodeGUID=$guid.*\"softverbs0\""
sv_expect topology 'OpenFabrics.*"softverbs1"'

# Other paths, even look-alikes, and modes of new files stay as they are.
for path in /sys/class $sys/../net ${sys}_verbs ${sys}X /dev/infinibandX ".$sys"; do
	# shellcheck disable=SC2011 # xargs only joins the lines
	shows "$(ls "${path/infiniband\/..\//}" 2>&1 | xargs)" -- ls "$path"
done
shows 640 -- sh -c 'umask 027; : >new; stat -c %a new'

counters() {
	softverbs run -- cat $port/counters/port_{xmit,rcv}_{data,packets} | xargs
}

[[ $(counters) == '0 0 0 0' ]] || sv_fail "a new fabric's counters are $(counters)"
sv_pair ibv_rc_pingpong -n 100 -s 1000
read -r sent_words sent_packets received_words received_packets <<<"$(counters)"
((sent_words >= 50000 && sent_words < 60000 && received_words == sent_words)) || sv_fail "data counters: $(counters)"
((sent_packets >= 200 && received_packets >= 200)) || sv_fail "packet counters: $(counters)"
