#!/bin/bash
# Requests that go unanswered for a cause at this end: a hop limit that a router uses up, and an address that is gone.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need ibv_rc_pingpong
sv_enter_namespace
sv_two_hosts 1500

# start_pair ADDRESS
start_pair() {
	local port
	port=$(sv_free_port)
	sv_start server "${sv_server[@]}" ibv_rc_pingpong -g 0 -n 100000000 -p "$port"
	sv_wait_listener server "$port"
	sv_start client "${sv_client[@]}" ibv_rc_pingpong -g 0 -n 100000000 -p "$port" "$1"
}

has_sent() {
	softverbs ls --json | grep -Eq '"wire_rx_packets": [1-9][0-9]{2}'
}

echo "the source address goes"
start_pair 10.77.0.2
sv_wait_for has_sent
# Either end may be the one with a request in flight.
ip address del 10.77.0.1/24 dev sv0
"${sv_on_peer[@]}" ip address del 10.77.0.2/24 dev sv0
sv_wait_for grep -Eqs 'its source GID, ::ffff:10.77.0.[12], is no longer an address of softverbs0' client.log server.log
sv_refute client hop_limit
sv_stop client
sv_stop server

echo "the pingpong's hop_limit of 1 meets a router"
ip address add 10.77.0.1/24 dev sv0
"${sv_on_peer[@]}" ip address add 10.77.0.2/24 dev sv0
sv_start far_host unshare --net setpriv --pdeathsig KILL sleep infinity
sv_wait_for sv_has_own_network "${sv_pids[far_host]}"
on_far=(nsenter "--net=/proc/${sv_pids[far_host]}/ns/net")
"${sv_on_peer[@]}" sh -ec "ip link add name sv1 type veth peer name sv0 netns ${sv_pids[far_host]}
	ip address add 10.78.0.1/24 dev sv1; ip link set sv1 up; echo 1 >/proc/sys/net/ipv4/ip_forward"
"${on_far[@]}" sh -ec 'ip address add 10.78.0.2/24 dev sv0; ip link set sv0 up; ip route add default via 10.78.0.1'
ip route add default via 10.77.0.2
sv_wait_for sv_link_is_up "${on_far[@]}"
sv_server=("${on_far[@]}" softverbs run --roce --)
start_pair 10.78.0.2
sv_finish client 1
sv_expect client 'its grh.hop_limit is 1, and the route from softverbs0 has a router'
