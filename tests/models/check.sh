#!/bin/bash
# check.sh MODEL: spin finds no fault in the model, and finds one under each name on its "must fail:" line.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need spin cc

models=$(cd "$(dirname "$0")" && pwd)
cd "$SV_TMP"
cp "$models"/*.pml .

# search NAME: explores every state, with NAME defined.
search() {
	spin "-D$1" -a "$model" >"$1.log" 2>&1 || sv_fail "spin refuses $model: $(cat "$1.log")"
	cc -O0 -w -DSAFETY -DNOREDUCE -o pan pan.c
	./pan -m100000 -w18 >"$1.log"
	sv_refute "$1" 'search depth too small|out of memory'
}

model=$1
search AS_WRITTEN
sv_expect AS_WRITTEN 'errors: 0$'
grep 'states, stored' AS_WRITTEN.log

read -ra faults < <(sed -n 's/.*must fail: //p' "$model")
for fault in "${faults[@]}"; do
	search "$fault"
	sv_expect "$fault" 'errors: 1$'
	echo "$fault: $(grep -m1 '^pan:1' "$fault.log")"
done
