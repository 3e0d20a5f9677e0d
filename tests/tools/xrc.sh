#!/bin/bash
# Every XRC program that rdma-core and perftest ship, unmodified.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

sv_need ibv_xsrq_pingpong rdma_xserver ib_send_bw

# These programs name their domains by fixed files in /tmp, which may be another user's.
export LD_PRELOAD=$SV_BUILD/tests/tools/libown_tmp.so

pingpong ibv_xsrq_pingpong -n 500
pingpong ibv_xsrq_pingpong -n 100 -e
[[ -e xrc_domain ]] || sv_fail "the domain's file is not in the test's directory"

echo "ibv_xsrq_pingpong with three clients"
port=$(sv_free_port)
sv_start server "${sv_server[@]}" ibv_xsrq_pingpong "${gid_option[@]}" -p "$port" -n 100 -c 3
sv_wait_listener server "$port"
for client in 1 2 3; do
	sv_start client$client "${sv_client[@]}" ibv_xsrq_pingpong "${gid_option[@]}" -p "$port" -n 100 "$sv_address"
done
for name in client1 client2 client3 server; do
	sv_finish $name
	sv_expect $name '^success'
done

echo rdma_xserver
is_listening() {
	[[ $("${sv_server[@]}" softverbs ls --json) =~ \"port\":\ *7471[^0-9] ]]
}
sv_start server "${sv_server[@]}" rdma_xserver -c x
sv_wait_for is_listening
sv_run client "${sv_client[@]}" rdma_xclient -c x -s "$sv_address"
sv_finish server
expect_clean 'end 0'

for verb in send write read atomic; do
	perftest ib_${verb}_bw -n 100 -c XRC
done
