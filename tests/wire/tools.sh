#!/bin/bash
# tools.sh MTU FAMILY VERB: unmodified rdma_cm programs between two hosts, and perftest of one verb.
# All of perftest takes longer: ../tools/perftest.sh two-hosts MTU FAMILY.
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

sv_need ibv_devinfo ib_write_bw rping
two_hosts "$1" "$2"

active_mtu=$(($1 < 4200 ? 1024 : 4096))
sv_run devinfo "${sv_client[@]}" ibv_devinfo -v
sv_expect devinfo 'link_layer:\s+Ethernet'
sv_expect devinfo "active_mtu:\\s+$active_mtu"
sv_expect devinfo 'GID\[ +0\]:\s+::ffff:10.77.0.1, RoCE v2'

# Over IPv4 perftest needs no -x.
options=(-F)
(($2 == 4)) || options+=(-x "$gid")
sv_pair "ib_$3_bw" "${options[@]}" -n 100
check_pair
# Its server waits for every message, and so would hang after one loss.
sv_pair ib_send_bw -c UC "${options[@]}" -n 500
check_pair

cm_pair 7174 "rping -s -a $peer -p 7174 -C 20 -V -S 5000" "rping -c -a $peer -p 7174 -C 20 -V -S 5000"
cm_pair 7471 "ucmatose -b $peer -f ip -c 20" "ucmatose -s $peer -f ip -c 20"
cm_pair 7174 "udaddy -b $peer -f ip" "udaddy -s $peer -f ip"
cm_pair 7471 "rdma_server -s $peer" "rdma_client -s $peer"
cm_pair 7471 "rstream -b $peer -T v -C 20 -S 30000" "rstream -s $peer -T v -C 20 -S 30000"
# These two servers take no IPv6 address.
if (($2 == 4)); then
	cm_pair 7471 "rdma_xserver -c x" "rdma_xclient -c x -s $peer"
	cm_pair 18515 "ib_write_bw -R -F -n 100" "ib_write_bw -R -F -n 100 $peer"
fi

echo mckey
group=239.7.7.7
(($2 == 4)) || group=ff0e::77
sv_start server "${sv_server[@]}" mckey -m $group -b "$peer"
has_joined() {
	[[ $("${sv_on_peer[@]}" ip maddress show sv0) == *$group* ]]
}
sv_wait_for has_joined
sv_run client "${sv_client[@]}" mckey -m $group -b "$here" -s
sv_finish server
check_pair

expect_no_damage
