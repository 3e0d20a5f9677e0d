#!/bin/bash
# Unmodified programs between softverbs and the kernel's Soft-RoCE, in a QEMU guest on a tap device, in both roles.
# The cache of kernels belongs to whoever runs this, so it stays that user.
export SV_KEEP_ROOT=1
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

guest=$SV_SOURCE/tools/rxe-guest
export XDG_CACHE_HOME=$SV_BUILD/cache
sv_need qemu-system-x86_64 busybox ibv_rc_pingpong ib_write_bw rping
[[ -w /dev/net/tun ]] || sv_skip "/dev/net/tun cannot be opened"
[[ -n ${SV_IN_NAMESPACE:-} ]] || "$guest" --prepare
sv_enter_namespace
sv_patience=120
agent_port=2222 udaddy_port=7174 last_port=20000

ip -batch - <<END
tuntap add tap0 mode tap
address add 10.77.0.1/24 dev tap0
address add fd77::1/64 dev tap0 nodad
link set tap0 up
END
cp "$SV_SOURCE/tests/wire/guest-agent" .
sv_start guest "$guest" --tap tap0 --addr 10.77.0.2/24 --addr fd77::2/64 -- \
	busybox nc -ll -p $agent_port -e ./guest-agent

# on_rxe COMMAND and on_softverbs COMMAND: the command is one word.
on_rxe() {
	local output
	output=$({ echo "$1" >&3 && cat <&3; } 3<>/dev/tcp/10.77.0.2/$agent_port) || return
	echo "${output%status *}"
	return "${output##*status }"
}

on_softverbs() {
	softverbs run --roce=tap0 -- bash -c "$1"
}

guest_is_up() {
	! sv_has_ended guest || sv_fail "the guest has stopped"
	on_rxe true &>/dev/null
}

# listens SIDE tcp|cm PORT
listens() {
	! sv_has_ended server || sv_fail "the server ended before it listened"
	case $1-$2 in
	*-tcp) [[ $("on_$1" "ss -Hltn sport = :$3") == *LISTEN* ]] ;;
	rxe-cm) [[ $(on_rxe "rdma resource show cm_id") =~ LISTEN.*:$3 ]] ;;
	softverbs-cm) is_cm_listening "$3" ;;
	esac
}

declare -A ipv4=([softverbs]=10.77.0.1 [rxe]=10.77.0.2) ipv6=([softverbs]=fd77::1 [rxe]=fd77::2)
declare -A gid_of=([softverbs]=0 [rxe]=1)

# both_roles tcp|cm SERVER CLIENT: in the commands, IPV4, IPV6 and PORT are the server's, and GID is that side's own.
both_roles() {
	local kind=$1 roles server client commands port
	for roles in "rxe softverbs" "softverbs rxe"; do
		read -r server client <<<"$roles"
		port=$((++last_port))
		[[ $2 == *PORT* ]] || port=$udaddy_port
		commands=("${2//GID/${gid_of[$server]}}" "${3//GID/${gid_of[$client]}}")
		commands=("${commands[@]//IPV4/${ipv4[$server]}}")
		commands=("${commands[@]//IPV6/${ipv6[$server]}}")
		commands=("${commands[@]//PORT/$port}")
		echo "${SECONDS}s: $client runs ${commands[1]}"
		sv_start server "on_$server" "${commands[0]}"
		sv_wait_for listens "$server" "$kind" "$port"
		sv_run client "on_$client" "${commands[1]}"
		sv_finish server
		sv_refute server '^softverbs: |invalid data'
		sv_refute client '^softverbs: |invalid data'
	done
}

sv_wait_for guest_is_up
for address in IPV4 IPV6; do
	both_roles cm "rping -s -a $address -p PORT -C 10 -V -S 3001" "rping -c -a $address -p PORT -C 10 -V -S 3001"
done
both_roles cm udaddy "udaddy -s IPV4"
both_roles cm "rstream -p PORT -T v -C 20 -S 30000" "rstream -p PORT -T v -C 20 -S 30000 -s IPV4"
for pingpong in ibv_{rc,uc}_pingpong "ibv_ud_pingpong -s 1000"; do
	both_roles tcp "$pingpong -g GID -c -n 50 -p PORT" "$pingpong -g GID -c -n 50 -p PORT IPV4"
done
for perftest in ib_{send,write,read}_bw\ -s\ 10000 ib_atomic_bw; do
	both_roles cm "$perftest -R -F -n 50 -p PORT" "$perftest -R -F -n 50 -p PORT IPV4"
done

(($(counter wire_rx_packets) > 1000)) || sv_fail "too little crossed the wire"
(($(counter drop_icrc) + $(counter drop_malformed) == 0)) || sv_fail "some of rxe's packets were refused"
