#!/bin/bash
# Who may attach to whom where Yama's ptrace_scope is 1, as it is on Ubuntu.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
[[ $(cat /proc/sys/kernel/yama/ptrace_scope) == 1 && $EUID != 0 ]] || sv_skip "this needs ptrace_scope 1, and not to be root"
sv_need ib_write_bw

export subject=$SV_BUILD/tests/yama/yama_subject

# check 'INSIDER OUTSIDER' HOLDER [OPTION]...: a shell under `softverbs run OPTION...` starts the command HOLDER. Then a
# sibling of it and a process outside the run each try to attach to it, and must be told this.
check() {
	local wanted=$1 holder=$2 pid insider outsider
	shift 2
	echo "softverbs run $* -- ${holder//\$subject/subject}: $wanted"
	sv_start run softverbs run "$@" -- sh -c \
		"$holder | { read -r pid && echo \$pid \$(\$subject attach \$pid); sleep infinity; }"
	sv_wait_for test -s run.log
	read -r pid insider <run.log
	outsider=$("$subject" attach "$pid")
	[[ "$insider $outsider" == "$wanted" ]] || sv_fail "an insider and an outsider were: $insider $outsider"
	sv_stop run
}

# shellcheck disable=SC2016 # for the inner shell
{
	check 'allowed refused' '$subject hold'
	check 'allowed refused' '$subject hold' --private
	check 'allowed refused' 'softverbs run -- $subject hold'
	check 'allowed allowed' '$subject hold' --allow-ptrace
	check 'refused refused' '$subject hold' --no-ptracer
	check 'refused refused' '$subject hold idle'
	check 'refused refused' '$subject hold nobody'
	check 'allowed allowed' '$subject hold anybody'
	# As if the command's first process had gone, and its pid were now another's.
	check 'refused refused' 'SOFTVERBS_ROOT=${SOFTVERBS_ROOT}0 $subject hold'
}

# direct_copies [OPTION]...: how many there are between perftest's server and client, in one run.
# Until two processes have met, requests go through the ring, so only a few are posted at a time.
direct_copies() {
	local fabric=$SV_TMP/fabric$#
	# shellcheck disable=SC2016 # for the inner shell
	softverbs run --fabric "$fabric" "$@" -- bash -c \
		'. "$SV_SOURCE/tests/support/lib.sh"; sv_server=() sv_client=(); sv_pair ib_write_bw -F -n 200 -t 4' >&2 || return
	softverbs ls --json --fabric "$fabric" | grep -oP '"direct_copies": *\K[0-9]+' | tail -n 1
}

copies=$(direct_copies)
((copies >= 100)) || sv_fail "only $copies transfers were copied directly"
copies=$(direct_copies --no-ptracer)
((copies == 0)) || sv_fail "--no-ptracer left $copies direct copies"

sv_run doctor softverbs doctor
sv_expect doctor '^note +cross-memory attach +allowed only within one .softverbs run.'
sv_expect doctor 'copied twice'
sv_expect doctor '--allow-ptrace'
sv_expect doctor '--map-memory'
