#!/bin/bash
# `softverbs fault` on unmodified programs that were started with no fault.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need rping ibv_asyncwatch

counter() {
	softverbs ls --json | grep -o "\"$1\": [0-9]*" | cut -d ' ' -f 2
}

exceeds() {
	(($(counter "$1") > $2))
}

is_listening() {
	softverbs ls | grep -Eq 'LISTEN +7174 '
}

# refused STATUS PATTERN ARGUMENT...
refused() {
	sv_start refusal softverbs fault "${@:3}"
	sv_finish refusal "$1"
	sv_expect refusal "$2"
}

echo "the header does nothing without softverbs"
sv_run plain "$SV_BUILD/tests/live/live_subject"
sv_expect plain '^present 0, fault No such device, clear No such device, counter No such device$'
sv_run ours softverbs run --quiet -- "$SV_BUILD/tests/live/live_subject"
sv_expect ours '^present 1, fault Success, clear Success, counter Success$'

echo "mistakes are named"
refused 2 'give either a SPEC'
refused 2 'give either a SPEC' --clear drop=1%
refused 2 "bad fault 'drop=many'" drop=many
refused 2 'must be a process id' --pid x drop=1%
refused 1 'no process is on this fabric' drop=1%

echo "rping checks its data while packets are lost, and after"
sv_start server softverbs run -- rping -s -V -S 40000 -a 127.0.0.1 -p 7174
sv_wait_for is_listening
sv_start client softverbs run -- rping -c -V -S 40000 -a 127.0.0.1 -p 7174
sv_wait_for exceeds tx_packets 100
refused 1 'pid 1 is not on this fabric' --pid 1 drop=1%
refused 1 'names softverbs3' softverbs3:drop=1%
(($(counter drop_injected) == 0)) || sv_fail "packets were dropped before any fault"
sv_run fault softverbs fault drop=2% duplicate=2%,reorder=2% --pid "${sv_pids[server]}"
sv_refute fault .
sv_wait_for exceeds drop_injected 10
sv_run fault softverbs fault --clear
dropped=$(counter drop_injected)
sv_wait_for exceeds tx_packets $(($(counter tx_packets) + 2000))
(($(counter drop_injected) == dropped)) || sv_fail "packets were dropped after --clear"
sv_refute client 'mismatch|failed'

echo "its next request fails"
sv_run fault softverbs fault --pid "${sv_pids[client]}" wr=REM_OP_ERR@1
sv_wait_for grep -q 'failed with IBV_WC_REM_OP_ERR' client.log
sv_stop client
sv_stop server

echo "a listener that sleeps loses its device"
sv_start server softverbs run -- rping -s -a 127.0.0.1 -p 7174
sv_wait_for is_listening
sv_run fault softverbs fault device=removed
sv_wait_for grep -q 'device removal' server.log
