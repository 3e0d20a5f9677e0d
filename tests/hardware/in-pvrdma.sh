#!/bin/bash
# VMware's driver and provider in a guest, on QEMU's PVRDMA device, which softverbs backs.
# shellcheck source=guests.sh
. "$(dirname "$0")/guests.sh"

sv_address=10.77.0.2
pingpongs=('ibv_rc_pingpong -c -n 20' 'ibv_ud_pingpong -c -n 20 -s 500')

run_in_guest() {
	local command port=20000 client_gid=1 front=(softverbs run --hardware --expect-traffic --)
	sv_patience=240
	# The provider looks up the MAC for an address handle, and waits only briefly.
	ip neighbour add 10.77.0.1 lladdr 52:54:00:00:00:01 dev eth0
	tests/hardware/hardware_survey >"$shared/real.txt"
	softverbs run --hardware -- tests/hardware/hardware_survey >"$shared/front.txt" 2>"$shared/front.log"
	softverbs profile >"$shared/real.profile"
	for command in "${pingpongs[@]}"; do
		# shellcheck disable=SC2086 # its words
		{
			echo "to softverbs: $command"
			sv_run client $command -g 1 -p $((++port)) 10.78.0.1
			echo "under --hardware: $command"
			sv_start server "${front[@]}" $command -g 1 -p $port
			sv_wait_listener server $port
			sv_run client "${front[@]}" $command -g $client_gid -p $port $sv_address
		}
		sv_finish server
		# QEMU keeps one address handle for each GID, whatever the PD, so the ends of the UD pair need two GIDs.
		client_gid=2
		sv_refute server '^softverbs: '
		sv_refute client '^softverbs: '
	done
}

if (($#)); then
	"$1"
	exit
fi

sv_need qemu-system-x86_64 busybox ibv_rc_pingpong
[[ $(qemu-system-x86_64 -device help) == *'"pvrdma"'* ]] || sv_skip "this QEMU has no PVRDMA device, which 9.1 removed"
[[ -w /dev/net/tun ]] || sv_skip "/dev/net/tun cannot be opened"
[[ -n ${SV_IN_NAMESPACE:-} ]] || "$guest" --pvrdma --prepare
sv_enter_namespace
pack_for_guests

# The guest's device works from this namespace, which so has the guest's addresses, after one that QEMU refuses for
# being first. Its peer is a second host, which the guest's TCP reaches through a bridge.
sv_start peer_host unshare --net setpriv --pdeathsig KILL sleep infinity
sv_wait_for sv_has_own_network "${sv_pids[peer_host]}"
on_peer=(nsenter "--net=/proc/${sv_pids[peer_host]}/ns/net" env "SOFTVERBS_FABRIC=$SV_TMP/peer-fabric")
ip -batch - <<END
link add rdma0 type veth peer name rdma0 netns ${sv_pids[peer_host]}
link add tcp0 type veth peer name tcp0 netns ${sv_pids[peer_host]}
tuntap add tap0 mode tap
link add bridge0 type bridge
link set tap0 master bridge0 up
link set tcp0 master bridge0 up
link set bridge0 up
address add 10.77.0.3/24 dev rdma0
address add $sv_address/24 dev rdma0
address add 10.77.0.4/24 dev rdma0
address add fe80::5054:ff:fe12:3456/64 dev rdma0 nodad
link set rdma0 up
END
"${on_peer[@]}" ip -batch - <<END
link set lo up
address add 10.77.0.1/24 dev rdma0
address add 10.78.0.1/24 dev tcp0
link set rdma0 up
link set tcp0 up
END

port=20000
for command in "${pingpongs[@]}"; do
	port=$((port + 1))
	# shellcheck disable=SC2086 # its words
	sv_start server$port "${on_peer[@]}" softverbs run --roce=rdma0 --expect-traffic -- $command -g 0 -p $port
done
under=(softverbs run --quiet --roce=rdma0 --)
sv_run guest in_guest run_in_guest --pvrdma --tap tap0 --addr $sv_address/24 --addr 10.77.0.4/24 --addr 10.78.0.2/24
cat guest.log
for ((; port > 20000; port--)); do
	sv_finish server$port
	sv_refute server$port '^softverbs: |invalid data'
done

diff real.txt front.txt || sv_fail "the provider answers differently under --hardware"
sv_expect front 'ibv_reg_mr failed with EINVAL'

softverbs run --quiet --roce=rdma0 --profile pvrdma -- "$SV_BUILD/tests/hardware/hardware_survey" >ours.txt
echo "$(wc -l <real.txt) cases"
diff <(grep '^[<>]' "$SV_SOURCE/tests/hardware/pvrdma-differences.txt") <(diff real.txt ours.txt | grep '^[<>]') ||
	sv_fail "the pvrdma profile and the provider differ otherwise than pvrdma-differences.txt says"

# What `softverbs profile` finds by trying the provider is what the shipped profile says of it.
for key in uc xrc max_mw extended_cq extended_qp parent_domains resize_cq rereg_mr on_demand_paging ethernet; do
	grep -qx "$(grep "^$key = " "$SV_SOURCE/profiles/pvrdma.profile")" real.profile || sv_fail "$key differs"
done
