#!/bin/bash
# Each kind of probe gives a figure, in a very short run, and a wrong command line gets one clear line.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need python3 ib_send_lat ucx_perftest mpirun iperf3 gnuplot
(($(nproc) >= 2)) || sv_skip "the benchmark needs two CPUs"

bench=(python3 -B "$SV_SOURCE/bench/run" --build "$SV_BUILD")
rows=(send-lat threads no-attach-read-bw map-write-bw tag-depth xrc-lat poll-1 connect-rate scale-qps-time scale-mrs-memory)
untargeted=(threads-paired map-write-floor)
if unshare --map-root-user --net true 2>/dev/null; then rows+=(mlx5-sleeper roce-write-bw) untargeted+=(mpi-allreduce); fi

sv_run table "${bench[@]}" --quick --effort 1 "${rows[@]}" "${untargeted[@]}"
for row in "${untargeted[@]}"; do
	sv_expect table "^\| .$row. \| [^|]+ \| [0-9.]+ [^|]+ \|"
done
for row in "${rows[@]}"; do
	sv_expect table "^\| .$row. \| [^|]+ \| [0-9.]+ [^|]+ \|.* \| (yes|\*\*no\*\*) \|$"
done

# The other build here is a launcher that leaves a mark.
mkdir -p other/bin
printf '#!/bin/sh\ntouch "%s/used"\nexec "%s/bin/softverbs" "$@"\n' "$PWD" "$SV_BUILD" >other/bin/softverbs
chmod +x other/bin/softverbs
sv_run against "${bench[@]}" --quick --effort 1 --against other write-rate
sv_expect against '^\| .write-rate. .* the other build .* at least 0.95 '
[[ -e used ]] || sv_fail "--against did not run the other build"

sv_start wrong "${bench[@]}" no-such-row
sv_finish wrong 1
sv_expect wrong '^bench/run: no row is called no-such-row'
