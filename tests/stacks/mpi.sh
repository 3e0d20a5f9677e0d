#!/bin/bash
# mpi.sh ucx|libfabric HOSTS: four ranks of Open MPI that check their results, on one host or on two under --roce.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need mpirun
program=${SV_MPI_CHECK:-$SV_BUILD/tests/stacks/mpi_check}
[[ -x $program ]] || sv_skip "Open MPI's headers were not installed at the time of the build"

# We are root only of a user namespace.
options=(--allow-run-as-root --oversubscribe --bind-to none -n 4 --mca mpi_yield_when_idle 1)
ucx_windows=(--mca osc ucx -x 'UCX_TLS=rc_verbs,ud_verbs,self' ${UCX_FENCE_MODE:+-x UCX_FENCE_MODE}
	--mca opal_common_ucx_tls any --mca opal_common_ucx_devices any)
case $1 in
ucx) options+=(--mca pml ucx --mca btl self "${ucx_windows[@]}") ;;
libfabric)
	options+=(--mca pml cm --mca mtl ofi --mca btl self -x FI_PROVIDER=verbs)
	# Open MPI 5 no longer makes windows of messages, so there only messages and collectives use libfabric.
	if [[ $(mpirun --version) == *') 4.'* ]]; then options+=(--mca osc '^ucx,sm'); else options+=("${ucx_windows[@]}"); fi
	;;
esac

if (($2 == 1)); then
	sv_run mpi "${launcher[@]}" -- mpirun "${options[@]}" "$program"
else
	# Stands in for ssh: another host name, another temporary directory, and none of our environment.
	mkdir peer
	cat >remote-shell <<-EOF
		#!/bin/sh
		shift
		exec env -i PATH="$PATH" HOME="$SV_TMP/peer" TMPDIR="$SV_TMP/peer" SOFTVERBS_FABRIC="$SV_TMP/peer/fabric" \\
			${sv_on_peer[*]} unshare --uts sh -c "hostname peer; \$*"
	EOF
	chmod +x remote-shell
	sv_run mpi mpirun "${options[@]}" --mca plm_rsh_agent "$PWD/remote-shell" --host 10.77.0.1:2,10.77.0.2:2 \
		"${launcher[@]}" --roce=sv0 -- "$program"
	sv_run counter softverbs run --roce=sv0 -- cat /sys/class/infiniband/softverbs0/ports/1/hw_counters/wire_tx_bytes
	(($(<counter.log) > 1000000)) || sv_fail "only $(<counter.log) bytes of RoCE left this host"
fi
sv_expect mpi '^4 ranks: all correct'
expect_no_explanation mpi
