#!/bin/bash
# UCX over its verbs transports: tags, puts, gets, atomics and active messages, small and large.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need ucx_perftest ucx_info
export UCX_TLS=rc_verbs,ud_verbs

sv_run info softverbs run -- ucx_info -d
sv_expect info 'Transport: rc_verbs'
sv_expect info 'Transport: ud_verbs'
expect_no_explanation info

# A build with MPI wants two ranks, unless it is told to meet over TCP.
over_tcp=()
[[ $(ucx_perftest -h 2>&1) != *'-P <0|1>'* ]] || over_tcp=(-P 0)

perftest() {
	sv_pair ucx_perftest "${over_tcp[@]}" -f -w 10 -t "$1" -s "$2" -n "$3"
	sv_expect client "^ *$3 "
	sv_refute client 'UCX +(ERROR|WARN)'
	expect_no_explanation server client
}

perftest tag_lat 8 200
perftest tag_bw 8 20000
perftest tag_bw 1048576 50
perftest ucp_put_bw 8 20000
perftest ucp_put_bw 1048576 50
perftest ucp_get 65536 200
perftest ucp_fadd 8 200
perftest ucp_cswap 8 200
perftest ucp_am_lat 8 200
perftest ucp_am_bw 65536 200
UCX_TLS=ud_verbs perftest tag_bw 65536 200
