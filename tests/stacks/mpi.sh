#!/bin/bash
# mpi.sh ucx|mlx5|libfabric HOSTS: ranks of Open MPI that check their results, on one host or on two under --roce.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need mpirun
programs=${SV_MPI_PROGRAMS:-$SV_BUILD/tests/stacks}
[[ -x $programs/mpi_check ]] || sv_skip "Open MPI's headers were not installed at the time of the build"

# We are root only of a user namespace.
options=(--allow-run-as-root --oversubscribe --bind-to none --mca mpi_yield_when_idle 1)
transports=rc_verbs,ud_verbs
[[ $1 != mlx5 ]] || transports=rc_mlx5,ud_mlx5
ucx_windows=(--mca osc ucx -x "UCX_TLS=$transports,self" ${UCX_FENCE_MODE:+-x UCX_FENCE_MODE}
	--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any)
case $1 in
ucx) options+=(--mca pml ucx --mca btl self "${ucx_windows[@]}") ;;
mlx5)
	options+=(--mca pml ucx --mca btl self "${ucx_windows[@]}" -x UCX_RC_TM_ENABLE=y)
	launcher+=(--mlx5)
	;;
libfabric)
	options+=(--mca pml cm --mca mtl ofi --mca btl self -x FI_PROVIDER=verbs)
	# Open MPI 5 no longer makes windows of messages, so there only messages and collectives use libfabric.
	if [[ $(mpirun --version) == *') 4.'* ]]; then options+=(--mca osc '^ucx,sm'); else options+=("${ucx_windows[@]}"); fi
	;;
esac

hosts=$2
link=()
((hosts == 1)) || link=(--roce=sv0)
launcher+=("${link[@]}")

# Stands in for ssh: another host name, another temporary directory, and none of our environment.
mkdir peer
cat >remote-shell <<-EOF
	#!/bin/sh
	shift
	exec env -i PATH="$PATH" HOME="$SV_TMP/peer" TMPDIR="$SV_TMP/peer" SOFTVERBS_FABRIC="$SV_TMP/peer/fabric" \\
		${sv_on_peer[*]} unshare --uts sh -c "hostname peer; \$*"
EOF
chmod +x remote-shell

# run_ranks COUNT PROGRAM [ARGUMENT]...
run_ranks() {
	local count=$1 command=("$programs/$2" "${@:3}")
	echo "$*"
	if ((hosts == 1)); then
		sv_run mpi "${launcher[@]}" -- mpirun "${options[@]}" -n "$count" "${command[@]}"
	else
		sv_run mpi mpirun "${options[@]}" -n "$count" --mca plm_rsh_agent "$PWD/remote-shell" \
			--host "10.77.0.1:$((count / 2)),10.77.0.2:$((count / 2))" "${launcher[@]}" -- "${command[@]}"
	fi
	expect_no_explanation mpi
}

# Prints this host's count, over all runs so far.
counter() {
	softverbs run "${link[@]}" -- cat "/sys/class/infiniband/softverbs0/ports/1/hw_counters/$1"
}

run_ranks 4 mpi_check
sv_expect mpi '^4 ranks: all correct'
((hosts == 1 || $(counter wire_tx_bytes) > 1000000)) || sv_fail "only $(counter wire_tx_bytes) bytes of RoCE left this host"
[[ $1 == mlx5 ]] || exit 0
(($(counter tag_matches) > 0 && $(counter tag_unexpected) > 0)) || sv_fail "the device matched no tag"

race() {
	local before
	before=$(counter tag_matches)
	run_ranks "$1" mpi_race "$2" "${SV_RACE_ROUNDS:-100}"
	sv_expect mpi "^$1 ranks: all in order"
	(($(counter tag_matches) > before)) || sv_fail "the device matched no tag in the race"
}

race 4 1
run_ranks 2 mpi_sleeper "$PWD/sent"
sv_expect mpi '^received while asleep'
# Every receive is offloaded, and most messages go by rendezvous.
options+=(-x UCX_TM_THRESH=0 -x UCX_TM_FORCE_THRESH=0 -x UCX_RNDV_THRESH=512)
race 2 2
