#!/bin/bash
# libfabric's verbs provider, which connects through rdma_cm and ignores loopback.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_need fi_pingpong
sv_enter_namespace
sv_two_hosts 1500

for endpoint in msg rdm; do
	pingpong=(softverbs run --expect-traffic -- fi_pingpong -p verbs -c -e "$endpoint" -I 20)
	sv_start server "${pingpong[@]}" -B 9228
	sv_wait_listener server 9228
	sv_run client "${pingpong[@]}" -P 9228 10.77.0.1
	sv_finish server
	sv_expect client '^1m +20 '
	sv_refute server '^softverbs: '
	sv_refute client '^softverbs: '
done
