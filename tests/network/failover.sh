#!/bin/bash
# The failover example moves its traffic to the second device when the first link goes down, and back.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
sv_two_hosts 1500
ip link add name sv1 type veth peer name sv1 netns "${sv_pids[peer_host]}"
ip address add 10.78.0.1/24 dev sv1
"${sv_on_peer[@]}" ip address add 10.78.0.2/24 dev sv1
ip link set sv1 up
"${sv_on_peer[@]}" ip link set sv1 up

run=(softverbs run --roce --device-per-interface -- "$SV_BUILD/examples/failover")

has_said() {
	(($(grep -c "$2" "$1.log") >= ${3:-1}))
}

has_sent() {
	(($(grep -oP "^ *$1: *(\\d+ +){9}\\K\\d+" /proc/self/net/dev) >= $2))
}

# carries INTERFACE: another hundred packets leave by it.
carries() {
	sv_wait_for has_sent "$1" $(($(grep -oP "^ *$1: *(\\d+ +){9}\\K\\d+" /proc/self/net/dev) + 100))
}

sv_start server "${sv_on_peer[@]}" "${run[@]}"
sv_wait_for has_said server listening
sv_start client "${run[@]}" 10.77.0.2 10.78.0.2
sv_wait_for has_said client 'sending by softverbs0'
carries sv0

ip link set sv0 down
sv_wait_for has_said client 'sending by softverbs1'
carries sv1

ip link set sv0 up
sv_wait_for has_said client 'sending by softverbs0' 2
carries sv0

kill -TERM "${sv_pids[client]}"
sv_finish client
sv_finish server
sv_expect client '^softverbs0: port error'
sv_expect client '^softverbs0: port active'
sv_expect server "^all $(grep -oP '^sent \K\d+' client.log) messages arrived in order"
