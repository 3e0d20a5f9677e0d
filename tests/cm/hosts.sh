#!/bin/bash
# The CM between two hosts: finding the right process, and noticing that it has gone.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
sv_two_hosts 1500
export SOFTVERBS_ROCE=1
idler=$SV_BUILD/tests/cm/cm_idler

says() {
	(($(grep -c "$2" "$1.log") >= ${3:-1}))
}

# serve NAME ADDRESS PORT
serve() {
	sv_start "$1" "${sv_on_peer[@]}" softverbs run -- "$idler" listen "$2" "$3"
	sv_wait_for says "$1" listening
}

# call NAME ADDRESS PORT: three connections.
call() {
	sv_start "$1" softverbs run -- "$idler" connect "$2" "$3" 3
}

expect() {
	sv_wait_for says "$1" "RDMA_CM_EVENT_$2" 3
}

echo "each request finds its listener, and none finds one that is closed to other hosts"
serve exiting 0.0.0.0 7001
serve killed :: 7002
serve stopped 10.77.0.2 7003
serve on_loopback 127.0.0.1 7004
# Only under --roce is a named fabric divided by host.
peer_fabric=$SOFTVERBS_FABRIC/net-$(stat -Lc %i "/proc/${sv_pids[peer_host]}/ns/net")
SOFTVERBS_FABRIC=$peer_fabric SOFTVERBS_ROCE='' serve without_roce 0.0.0.0 7006
SOFTVERBS_ROCE=lo serve on_other_interface 0.0.0.0 7007
call to_exiting 10.77.0.2 7001
call to_killed fd77::2 7002
call to_stopped 10.77.0.2 7003
call to_on_loopback 10.77.0.2 7004
call to_without_roce 10.77.0.2 7006
call to_on_other_interface 10.77.0.2 7007
for name in exiting killed stopped; do
	expect $name ESTABLISHED
	expect to_$name ESTABLISHED
done
for name in on_loopback without_roce on_other_interface; do
	expect to_$name "REJECTED 8"
	sv_stop $name
done
sv_expect to_on_loopback 'no listener on 10.77.0.2:7004'
sv_expect without_roce 'does not run under --roce'

echo "a process that exits or is killed disconnects, and one that is stopped does not"
kill -STOP "${sv_pids[stopped]}"
kill -TERM "${sv_pids[exiting]}"
sv_finish exiting
expect to_exiting "DISCONNECTED 0"
serve bystander 0.0.0.0 7005
sv_stop killed
expect to_killed "TIMEWAIT_EXIT"
sv_refute to_stopped DISCONNECTED

echo "so does the last process of a host"
sv_stop bystander
sv_stop stopped
expect to_stopped "DISCONNECTED 0"

echo "a host where nothing runs is unreachable"
call to_nobody 10.77.0.2 7001
expect to_nobody "UNREACHABLE -110"
sv_expect to_nobody '10.77.0.2 did not answer any of 16 tries'
