#!/bin/bash
# rdma-core's rsocket programs, unmodified.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need rstream riostream rcopy udpong

# Nothing outside the fabric shows when a server listens, so the client tries until it is not refused.
got_through() {
	local status=0
	timeout "$sv_patience" softverbs run -- "$@" >client.log 2>&1 || status=$?
	! grep -q 'Connection refused' client.log || return 1
	((status == 0)) || {
		sv_show client
		sv_fail "$* exited with $status"
	}
}

# stream ADDRESS COMMAND...: these programs exit with 0 after some failures, so their output is what counts.
stream() {
	local address=$1 side
	shift
	echo "$* on $address"
	sv_start server softverbs run -- "$@" -b "$address"
	sv_wait_for got_through "$@" -s "$address"
	sv_finish server
	for side in server client; do
		sv_expect $side '^custom +[0-9]'
		sv_refute $side 'verification failed|^softverbs: |^r[a-z]+: '
	done
}

stream 127.0.0.1 rstream -T v -S 100000 -C 20 -I 5
stream 127.0.0.1 rstream -T v -T a -S 64 -C 1 -I 500
stream 127.0.0.1 rstream -T v -T b -T r -S 3000 -C 500 -B 4096 -k 1
stream ::1 rstream -T v -T b -S 1000 -C 100
stream 127.0.0.1 riostream -T v -S 200000 -C 1 -I 10
stream 127.0.0.1 riostream -T a -S 64 -C 1000

head -c 5000001 /dev/urandom >original
sv_start server softverbs run -- rcopy
sv_wait_for got_through rcopy original 127.0.0.1:copy
cmp original copy
sv_stop server

port=$(sv_free_port)
sv_start server softverbs run -- udpong -T b -b 127.0.0.1 -p "$port"
sv_wait_for grep -q "$(printf ':%04X ' "$port")" /proc/net/udp
for mode in e b a; do
	sv_run client softverbs run -- udpong -T $mode -s 127.0.0.1 -p "$port" -S 1000 -C 200
	sv_expect client '^custom +1000 +[1-9]'
	sv_refute client '^softverbs: '
done
sv_refute server '^softverbs: '
