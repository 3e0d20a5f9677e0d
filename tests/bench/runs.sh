#!/bin/bash
# Each kind of probe gives a figure, in a very short run, and a wrong command line gets one clear line.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need python3 ib_send_lat ucx_perftest iperf3 gnuplot
(($(nproc) >= 2)) || sv_skip "the benchmark needs two CPUs"

bench=(python3 -B "$SV_SOURCE/bench/run" --build "$SV_BUILD")
rows=(send-lat map-write-bw tag-depth xrc-lat poll-1 connect-rate scale-qps-time scale-mrs-memory)
if unshare --map-root-user --net true 2>/dev/null; then rows+=(roce-write-bw); fi

sv_run table "${bench[@]}" --quick --effort 1 "${rows[@]}"
for row in "${rows[@]}"; do
	sv_expect table "^\| .$row. \| [^|]+ \| [0-9.]+ [^|]+ \|.* \| (yes|\*\*no\*\*) \|$"
done

sv_start wrong "${bench[@]}" no-such-row
sv_finish wrong 1
sv_expect wrong '^bench/run: no row is called no-such-row'
