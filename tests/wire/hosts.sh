# shellcheck shell=bash
# What the scripts of this folder share: two hosts with a fabric each, and their counters.
# shellcheck source=../support/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

traffic=$SV_BUILD/tests/wire/wire_traffic

# use_family 4|6: sets the addresses of `here` and of the `peer`, and the index of that family's `gid`.
use_family() {
	if (($1 == 4)); then
		here=10.77.0.1 peer=10.77.0.2 gid=0
	else
		here=fd77::1 peer=fd77::2 gid=1
	fi
	export here peer gid
}

# two_hosts MTU FAMILY
two_hosts() {
	sv_enter_namespace
	sv_two_hosts "$1"
	sv_on_peer+=(env "SOFTVERBS_FABRIC=$SV_TMP/peer-fabric")
	sv_server=("${sv_on_peer[@]}" softverbs run --roce --)
	use_family "$2"
}

on_both() {
	"$@"
	"${sv_on_peer[@]}" "$@"
}

# counter NAME [PREFIX...]: its total on this host, or on the one that PREFIX leads to.
counter() {
	"${@:2}" softverbs ls --json | grep -oP "\"$1\": *\\K[0-9]+" | tail -n 1
}

# expect_counter NAME OPERATOR VALUE: on both hosts.
expect_counter() {
	local value
	for value in "$(counter "$1")" "$(counter "$1" "${sv_on_peer[@]}")"; do
		test "$value" "$2" "$3" || sv_fail "$1 is $value, and should be $2 $3"
	done
}

expect_no_damage() {
	local name
	for name in drop_icrc drop_malformed drop_opcode drop_pkey; do
		expect_counter $name -eq 0
	done
}

# is_cm_listening PORT [PREFIX...]
is_cm_listening() {
	[[ $("${@:2}" softverbs ls --json) =~ \"port\":\ *$1[^0-9] ]]
}

# start_traffic NAME ROUNDS [datagrams]: NAME-here and NAME-peer, talking to each other.
start_traffic() {
	sv_start "$1-peer" "${sv_server[@]}" "$traffic" "$1-peer" "$1-here" "$gid" "${@:2}"
	sv_start "$1-here" "${sv_client[@]}" "$traffic" "$1-here" "$1-peer" "$gid" "${@:2}"
}

finish_traffic() {
	sv_finish "$1-here"
	sv_finish "$1-peer"
}

run_traffic() {
	start_traffic "$@"
	finish_traffic "$1"
}

# Makes the veth a wire: what crosses it has been cut into packets.
segment_before_sending() {
	sv_need ethtool
	on_both ethtool -K sv0 tx-udp-segmentation off gso off tx off >/dev/null
}

# Each pair must say nothing, and its packets must cross the veth.
check_pair() {
	local before=${crossed:-0}
	sv_refute server '^softverbs: '
	sv_refute client '^softverbs: '
	crossed=$(counter wire_rx_packets "${sv_on_peer[@]}")
	((crossed > before)) || sv_fail "nothing crossed the wire"
}

# cm_pair PORT SERVER CLIENT: each command is one word.
cm_pair() {
	local server client
	read -ra server <<<"$2"
	read -ra client <<<"$3"
	echo "$3"
	sv_start server "${sv_server[@]}" "${server[@]}"
	sv_wait_for is_cm_listening "$1" "${sv_on_peer[@]}"
	sv_run client "${sv_client[@]}" "${client[@]}"
	sv_finish server
	check_pair
}
