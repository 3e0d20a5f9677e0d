#!/bin/bash
# perftest, unmodified, at every size. Nearly all the time goes to perftest timing the processor, once for each row.
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

sv_need ib_send_bw
# On a busy machine that timing takes seconds for each row.
sv_patience=150

for program in ib_{send,write,read}_{bw,lat}; do
	perftest "$program" -n 5 -a
	sv_expect client '^ *8388608 '
done
