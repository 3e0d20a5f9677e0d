#!/bin/bash
# perftest's raw Ethernet programs between two processes, with no privilege.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_need raw_ethernet_bw raw_ethernet_lat
echo 'ethernet = yes' >ethernet.profile
run=(softverbs run --profile ./ethernet.profile --)
server=(--server -F -B 02:00:00:00:00:01 -E 02:00:00:00:00:02)
client=(--client -F -B 02:00:00:00:00:02 -E 02:00:00:00:00:01)

is_ready() {
	softverbs ls --json >listing.json && grep -q '"rule"' listing.json && grep -Eq '"rq_used": *[1-9]' listing.json
}

pair() {
	sv_start server "${run[@]}" "$@" "${server[@]}"
	sv_wait_for is_ready
	sv_run client "${run[@]}" "$@" "${client[@]}"
	sv_finish server
	sv_expect server '^ 64 +[1-9]'
	sv_expect client '^ 64 +[1-9]'
}

pair raw_ethernet_bw -s 64 -n 400
pair raw_ethernet_lat -s 64 -n 1000
