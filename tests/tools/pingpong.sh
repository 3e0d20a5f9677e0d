#!/bin/bash
# rdma-core's own programs, unmodified.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

sv_need ibv_devinfo ibv_rc_pingpong

sv_run devinfo "${sv_client[@]}" ibv_devinfo -v
sv_expect devinfo 'hca_id:\s+softverbs0'
sv_expect devinfo 'state:\s+PORT_ACTIVE'
sv_expect devinfo 'max_num_tags:\s+[0-9]{5}'
sv_refute devinfo '^softverbs: '

for transport in rc uc ud srq; do
	pingpong "ibv_${transport}_pingpong" -c
done
pingpong ibv_rc_pingpong -c -e
pingpong ibv_rc_pingpong -c -N
pingpong ibv_rc_pingpong -t
sv_expect client 'Average receive completion clock cycles = [0-9]'
pingpong ibv_rc_pingpong -c -n 100 -O -P # implicit on-demand paging, prefetched
pingpong ibv_rc_pingpong -c -n 100 -j    # device memory
pingpong ibv_ud_pingpong -c -n 100 -e
pingpong ibv_srq_pingpong -c -n 100 -e
