#!/bin/bash
# Frames cross between a raw QP and another host's UDP socket, and a user whose frames cannot is told why, once.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
sv_two_hosts 1500
station=$SV_BUILD/tests/raw/raw_station
export API_VERBOSE=1

sv_start station softverbs run --roce -- "$station" echoes
sv_wait_for test -e ready
sv_run listing softverbs ls
sv_expect listing ' RAW_PACKET +RTS '
sv_expect listing ' 0 +0 +udp dst_port 7000$'
sv_run socket "${sv_on_peer[@]}" "$SV_SOURCE/tests/raw/ask.py" 10.77.0.1
sv_expect socket '^jello$'
sv_finish station
sv_refute station 'softverbs:'

expect_confined() {
	[[ $(grep -c 'raw packets pass only between the processes of this fabric' "$1.log") == 1 ]] ||
		sv_fail "$1: not explained exactly once"
	sv_expect "$1" "$2"
}

sv_run unprivileged setpriv --bounding-set -net_raw softverbs run --roce -- "$station" makes
expect_confined unprivileged CAP_NET_RAW
echo 'ethernet = yes' >ethernet.profile
sv_run local softverbs run --profile ./ethernet.profile -- "$station" makes
expect_confined local 'only with --roce'

if softverbs run --profile rxe -- "$station" makes >absent.log 2>&1; then
	sv_fail "a profile without raw packets has them"
fi
sv_expect absent 'ibv_create_qp_ex.*Operation not supported'
