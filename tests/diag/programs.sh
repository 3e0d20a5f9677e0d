#!/bin/bash
# Unmodified programs under --fault, --pcap, --strict and --profile, on one host and across a veth.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need rping ibv_rc_pingpong ib_write_bw tshark
sv_enter_namespace

is_listening() {
	softverbs ls | grep -Eq "LISTEN +$1 "
}

# rping_pair ADDRESS: with the launchers in sv_server and sv_client.
rping_pair() {
	sv_start server "${sv_server[@]}" rping -s -V -C 30 -S 9000 -a "$1" -p 7174
	sv_wait_for is_listening 7174
	sv_run client "${sv_client[@]}" rping -c -V -v -C 30 -S 9000 -a "$1" -p 7174
	sv_finish server
	sv_expect client 'rdma-ping-29:'
}

# Leaves a line for each packet in decoded.log: the source, the opcode, the frame's length and the summary.
decode() {
	tshark --disable-protocol rpcordma -r "$1" -T fields -e ip.src -e infiniband.bth.opcode -e frame.len \
		-e _ws.col.Info -e _ws.col.Protocol -e _ws.malformed >decoded.log 2>/dev/null
	sv_refute decoded 'Malformed|_ws.malformed'
	awk -F '\t' '$2 == "" || $3 > 4096 + 100 { exit 1 }' decoded.log || sv_fail "$1 has a packet that is not RoCEv2's"
}

packets() {
	awk -F '\t' -v opcode="$1" '$2 == opcode { n++ } END { print n + 0 }' decoded.log
}

counter() {
	softverbs ls --json | grep -o "\"$1\": [0-9]*" | cut -d ' ' -f 2
}

echo "rping under loss, with both ends in one capture"
sv_server=(softverbs run --fault drop=5% --seed 1 --pcap both.pcap --)
sv_client=("${sv_server[@]}")
rping_pair 127.0.0.1
(($(counter drop_injected) > 10 && $(counter retries) > 0)) || sv_fail "nothing was dropped"
sv_refute server '^softverbs: '
sv_refute client '^softverbs: '
decode both.pcap
for message in ConnectRequest ConnectReply ReadyToUse DisconnectRequest 'RDMA Read Response Middle' 'RDMA Write First'; do
	sv_expect decoded "$message"
done

echo "one end's capture has both directions, and replaces the old file"
sv_server=(softverbs run --)
sv_client=(softverbs run --pcap both.pcap --)
copies=$(counter direct_copies)
sv_pair ib_read_bw -n 5 -s 65536 -m 1024
(($(counter direct_copies) == copies)) || sv_fail "something was copied directly"
decode both.pcap
sv_refute decoded ConnectRequest
(($(packets 12) >= 5 && $(packets 14) >= 5 * 62)) || sv_fail "$(packets 12) READs had $(packets 14) middle responses"

echo "a packet is captured once, whether one end captures or both"
for server_options in --quiet '--pcap=both.pcap'; do
	sv_server=(softverbs run "$server_options" --)
	sv_pair ibv_ud_pingpong -n 20
	decode both.pcap
	(($(packets 100) == 40)) || sv_fail "$(packets 100) datagrams, not 40"
done

echo "--strict finds nothing in the pingpongs, perftest and rping"
sv_server=(softverbs run --strict --)
sv_client=("${sv_server[@]}")
for program in ibv_{rc,uc,ud,srq}_pingpong 'ibv_rc_pingpong -N -t' ib_{send,read,atomic}_bw ib_write_lat; do
	# shellcheck disable=SC2086
	sv_pair $program -n 50
	sv_refute server 'strict: '
	sv_refute client 'strict: '
done
rping_pair 127.0.0.1

echo "each profile runs perftest"
for profile in mlx4 mlx5 pvrdma e810 rxe; do
	sv_server=(softverbs run --profile "$profile" --)
	sv_client=("${sv_server[@]}")
	sv_pair ib_write_bw -n 50
	sv_refute client '^softverbs: '
done

echo "faults and the capture on the wire"
sv_two_hosts 1500
faults=(--fault 'drop=5%,duplicate=5%,reorder=5%,delay=200us' --seed 2)
sv_server=("${sv_on_peer[@]}" softverbs run --roce "${faults[@]}" --)
sv_client=(softverbs run --roce "${faults[@]}" --pcap wire.pcap --)
rping_pair 10.77.0.2
decode wire.pcap
sv_expect decoded '^10.77.0.1.*ConnectRequest'
sv_expect decoded '^10.77.0.2.*ConnectReply'

echo "packets above the link's MTU are explained"
port=$(sv_free_port)
sv_start server "${sv_on_peer[@]}" softverbs run --roce -- ibv_rc_pingpong -g 0 -m 4096 -p "$port"
sv_wait_listener server "$port"
sv_start client softverbs run --roce -- ibv_rc_pingpong -g 0 -m 4096 -p "$port" 10.77.0.2
sv_finish client 1
sv_expect client '^softverbs: .*failed with IBV_WC_RETRY_EXC_ERR'
sv_expect client "^softverbs: .*4096 bytes exceed the link's MTU.* 1024 bytes"
