#!/bin/bash
# Who holds port 4791, and what a user is told when the wire cannot be had.
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

two_hosts 1500 4

# A process that has its QPs, and waits for a peer that never comes.
start_lonely() {
	local name=$1
	shift
	sv_start "$name" "$@" "$traffic" "$name" nobody 0 1
	sv_wait_for test -s "$name.address"
}

udp_sockets() {
	ss -Huan | wc -l
}

echo "Without --roce nothing listens."
start_lonely offline softverbs run --
(($(udp_sockets) == 0)) || sv_fail "there are UDP sockets"
sv_stop offline

echo "Another fabric is told what to do, and takes nothing from the holder."
start_lonely holder softverbs run --roce --
sv_start stranger softverbs run --roce --private -- "$traffic" stranger nobody 0 1
sv_finish stranger 1
sv_expect stranger '^softverbs: .*UDP port 4791 is in use'
sv_expect stranger 'ss -ulpn'

if (($(cat /proc/sys/kernel/yama/ptrace_scope 2>/dev/null || echo 0) <= 2)); then
	echo "A holder that is stopped keeps nobody out."
	kill -STOP "${sv_pids[holder]}"
fi
run_traffic beside 50

echo "The port goes with its last holder."
sv_stop holder
(($(udp_sockets) == 0)) || sv_fail "UDP sockets are left"

echo "It works with no offloads."
SOFTVERBS_NO_OFFLOAD=1 run_traffic plain 50

echo "Packets above the route's MTU are explained."
on_both ip link set sv0 mtu 9000
ip route add 10.77.0.2 dev sv0 mtu lock 1500
sv_client=(softverbs run --roce=sv0 --)
start_traffic big 50
sv_finish big-here 3
sv_expect big-here "exceed the link's MTU"
sv_stop big-peer
