#!/bin/bash
# ucx.sh [verbs|mlx5]: UCX over those transports: tags, puts, gets, atomics and active messages, small and large.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need ucx_perftest ucx_info
kind=${1:-verbs}
export UCX_TLS=rc_$kind,ud_$kind
[[ $kind == verbs ]] || export SOFTVERBS_MLX5=1 UCX_RC_TM_ENABLE=y

sv_run info softverbs run -- ucx_info -d
sv_expect info "Transport: rc_$kind"
sv_expect info "Transport: ud_$kind"
sv_refute info 'Transport: dc_mlx5'
expect_no_explanation info

# A build with MPI wants two ranks, unless it is told to meet over TCP.
over_tcp=()
[[ $(ucx_perftest -h 2>&1) != *'-P <0|1>'* ]] || over_tcp=(-P 0)

perftest() {
	sv_pair ucx_perftest "${over_tcp[@]}" -f -w 10 -t "$1" -s "$2" -n "$3" "${@:4}"
	sv_expect client "^ *$3 "
	sv_refute client 'UCX +(ERROR|WARN)'
	expect_no_explanation server client
}

perftest tag_lat 8 200
perftest tag_bw 8 20000
perftest tag_bw 1048576 300
perftest ucp_put_bw 8 20000
perftest ucp_put_bw 1048576 50
perftest ucp_get 65536 200
perftest ucp_fadd 8 200
perftest ucp_cswap 8 200
perftest ucp_am_lat 8 200
perftest ucp_am_bw 65536 200
if [[ $kind == mlx5 ]]; then
	perftest tag_sync_lat 2000 200
	perftest tag_lat 8 200 -E sleep
	sv_run counters softverbs ls --json
	sv_expect counters '"tag_matches": [1-9]'
	unset UCX_RC_TM_ENABLE
	# Only UCT, and only with this profile, uses the device's atomics. Left alone, 1.16 and later would aim them beyond
	# their word. A profile explains each probe for a feature, hence the quiet.
	for test in fadd cswap; do
		SOFTVERBS_PROFILE=mlx5 SOFTVERBS_QUIET=1 UCX_IB_INDIRECT_ATOMIC=y perftest $test 8 200 -x rc_mlx5 -d softverbs0:1
	done
fi
UCX_TLS=ud_$kind perftest tag_bw 65536 200
