#!/bin/bash
# The programs of librdmacm and perftest, unmodified, on loopback.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_need rping ucmatose udaddy mckey rdma_server rdma_xserver cmtime ib_write_bw

is_listening() {
	! sv_has_ended server || sv_fail "the server ended before it listened"
	[[ $(softverbs ls --json) =~ \"port\":\ *$1[^0-9] ]]
}

finish_quietly() {
	sv_finish server
	sv_refute server '^softverbs: '
	sv_refute client '^softverbs: '
}

# pair PORT SERVER CLIENT: each command is one word. The fabric is this test's own, and so are its ports.
pair() {
	local server client
	read -ra server <<<"$2"
	read -ra client <<<"$3"
	echo "$3"
	sv_start server "${sv_server[@]}" "${server[@]}"
	sv_wait_for is_listening "$1"
	sv_run client "${sv_client[@]}" "${client[@]}"
	finish_quietly
}

# mckey sleeps for three seconds after joining, so it runs beside the rest.
sv_start member softverbs run -- stdbuf -oL mckey -m 239.1.2.3 -b 127.0.0.1
sv_wait_for grep -q 'joined dgid' member.log
sv_start sender softverbs run -- mckey -m 239.1.2.3 -b 127.0.0.1 -s

pair 7174 "rping -s -a 127.0.0.1 -C 50 -V" "rping -c -a 127.0.0.1 -C 50 -V -v"
sv_expect client 'rdma-ping-49:'
pair 7174 "rping -s -a 127.0.0.1 -C 10 -V -q" "rping -c -a 127.0.0.1 -C 10 -V -q"
pair 7174 "rping -s -a ::1 -C 10 -V -S 60000" "rping -c -a ::1 -C 10 -V -S 60000"
pair 7471 "ucmatose -c 50" "ucmatose -s 127.0.0.1 -c 50"
sv_expect client 'return status 0'
pair 7471 "ucmatose -c 5 -m -t 32" "ucmatose -s 127.0.0.1 -c 5 -m -t 32"
pair 7174 "udaddy -c 5" "udaddy -s 127.0.0.1 -c 5"
sv_expect client 'return status 0'
pair 7471 "rdma_server" "rdma_client -s 127.0.0.1"
sv_expect client 'end 0'
for type in r x; do
	pair 7471 "rdma_xserver -c $type" "rdma_xclient -s 127.0.0.1 -c $type"
	sv_expect client 'end 0'
done

for test in {send,write,read,atomic}_bw {send,write}_lat "send_bw -c UD" "write_bw -q 8"; do
	pair 18515 "ib_$test -R -F -n 200" "ib_$test -R -F -n 200 127.0.0.1"
	sv_expect client '^ +[0-9]+ +[0-9]+ +[0-9.]+ '
done

echo cmtime
sv_start server softverbs run -- cmtime -c 500
sv_wait_for is_listening 7471
sv_run client softverbs run -- cmtime -s 127.0.0.1 -c 500
sv_expect client '^[dD]isconnect'
sv_refute client 'error|^softverbs: '
sv_stop server

echo mckey
for side in sender member; do
	sv_finish $side
	sv_expect $side 'return status 0'
	sv_refute $side '^softverbs: '
done
