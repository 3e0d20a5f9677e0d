#!/bin/bash
# A few of rdma-core's own tools, to try another release of them than the system's.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need ibv_devinfo ibv_rc_pingpong rping

sv_run info softverbs run -- ibv_devinfo -v
sv_expect info 'PORT_ACTIVE'
expect_no_explanation info

for tool in rc_pingpong 'rc_pingpong -N' 'rc_pingpong -e' 'rc_pingpong -t' uc_pingpong ud_pingpong srq_pingpong xsrq_pingpong; do
	# shellcheck disable=SC2086 # a program and its option
	sv_pair ibv_$tool -n 100
	expect_no_explanation server client
done

is_listening() {
	softverbs ls | grep -q "$1"
}

sv_start server "${sv_server[@]}" rping -s -a "$sv_address" -p 17174 -V -C 10
sv_wait_for is_listening 17174
sv_run client "${sv_client[@]}" rping -c -a "$sv_address" -p 17174 -V -C 10
sv_finish server
expect_no_explanation server client
