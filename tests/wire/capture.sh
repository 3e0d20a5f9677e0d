#!/bin/bash
# Outside judges of our packets as a wire would carry them: tshark for their form, and Scapy for their ICRCs.
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

sv_need dumpcap tshark rping rdma_xserver
two_hosts 1500 4
segment_before_sending

sv_start capture dumpcap -q -P -B 32 -i sv0 -f 'udp port 4791 or udp port 9' -w wire.pcap
mark() {
	echo "$1" >/dev/udp/10.77.0.2/9
	grep -qs "$1" wire.pcap
}
sv_wait_for mark beginning

for family in 4 6; do
	use_family $family
	run_traffic ipv$family 10 datagrams
	sv_pair ibv_uc_pingpong -g "$gid" -n 3
	cm_pair 7174 "rping -s -a $peer -p 7174 -C 2 -V" "rping -c -a $peer -p 7174 -C 2 -V"
done
cm_pair 7471 "rdma_xserver -c x" "rdma_xclient -c x -s 10.77.0.2"

sv_wait_for mark ending
kill -INT "${sv_pids[capture]}"
sv_finish capture

sv_run tshark tshark --disable-protocol rpcordma -r wire.pcap -Y 'udp.dstport == 4791 && !icmp' \
	-T fields -e infiniband.bth.opcode -e _ws.col.Info -e _ws.malformed -e _ws.expert.message
sv_refute tshark '[Mm]alformed'
sv_refute tshark $'^\t'
for opcode in 0 1 2 4 5 6 7 8 10 12 13 14 15 16 17 18 20 32 100 164 177; do
	sv_expect tshark "^$opcode"$'\t'
done
sv_expect tshark 'CM: ConnectRequest'
sv_expect tshark 'CM: DisconnectRe'

/usr/bin/python3 -B "$SV_SOURCE/tests/wire/check_icrc.py" wire.pcap
