#!/bin/bash
# perftest, unmodified.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

sv_need ib_send_bw

for kind in bw lat; do
	for verb in send write read atomic; do
		perftest "ib_${verb}_$kind"
	done
	perftest "ib_send_$kind" -n 20 -s 1024 -c UC
	perftest "ib_write_$kind" -n 20 -s 1024 -c UC
	perftest "ib_send_$kind" -n 20 -s 1024 -c UD
done
perftest ib_send_bw -n 100 -b -e -q 2
perftest ib_send_bw -n 512 --use-srq -l 8
perftest ib_atomic_bw -n 100 -A CMP_AND_SWAP
