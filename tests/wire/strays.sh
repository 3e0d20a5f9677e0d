#!/bin/bash
# Packets that belong to nobody are counted by reason, and the traffic beside them is unharmed.
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

two_hosts 1500 4
ip address add 10.77.0.9/24 dev sv0
"${sv_on_peer[@]}" ip address add 10.78.0.2/32 dev lo
ip route add 10.78.0.2 via 10.77.0.2
sv_server=("${sv_on_peer[@]}" softverbs run --roce=sv0 --)

for pair in first second; do
	start_traffic $pair 4000000000 datagrams
	sv_wait_for test -s $pair-peer.rounds
done
"${sv_on_peer[@]}" softverbs ls --json >peer.json
/usr/bin/python3 -B "$SV_SOURCE/tests/wire/send_strays.py" peer.json

peer_counted() {
	(($(counter "$1" "${sv_on_peer[@]}") == $2))
}
for name in drop_wrong_peer drop_address drop_no_qp drop_icrc drop_malformed wire_forwarded; do
	sv_wait_for peer_counted $name 1
done
sv_wait_for peer_counted drop_qkey 2

touch stop
finish_traffic first
finish_traffic second
