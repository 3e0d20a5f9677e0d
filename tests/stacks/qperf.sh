#!/bin/bash
# qperf, which addresses by LID, forks for each test and ends each with a signal.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need qperf

sv_start server softverbs run -- qperf
sv_wait_listener server 19765
sv_run client "${sv_client[@]}" qperf "$sv_address" -t 1 rc_bw ud_lat rc_rdma_write_poll_lat ver_rc_fetch_add
sv_run cm "${sv_client[@]}" qperf "$sv_address" -t 1 -cm1 rc_rdma_read_bw
sv_expect client 'bw += +[1-9]'
sv_expect client 'latency += +[1-9]'
sv_expect client 'msg_rate += +[1-9]'
sv_expect cm 'bw += +[1-9]'
sv_run quit qperf "$sv_address" quit
