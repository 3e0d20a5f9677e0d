#!/bin/bash
# `softverbs run` as a shell sees it: refusals, statuses, signals, variables and nesting.
# shellcheck disable=SC2016 # the quoted scripts are for the inner shell
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

# refuses STATUS PATTERN ARGUMENT...: with one line, and without starting the command.
refuses() {
	sv_start refusal softverbs "${@:3}"
	sv_finish refusal "$1"
	sv_expect refusal "^softverbs: .*$2"
	[[ $(wc -l <refusal.log) == 1 && ! -e started ]] || sv_fail "softverbs ${*:3} did more than print one line"
}

same() {
	[[ $1 == "$2" ]] || sv_fail "got '$1', not '$2'"
}

bad_input_gets_one_line() {
	refuses 2 'missing command'
	refuses 2 "unknown command 'walk'" walk
	refuses 2 'missing command' run --quiet --
	refuses 2 "unknown option '--nope'" run --nope -- touch started
	refuses 2 '--log needs a value' run --log -- touch started
	refuses 2 '--seed needs a value' run --seed
	refuses 2 '--quiet takes no value' run --quiet=1 -- touch started
	refuses 2 "from 1 to 8, not '9'" run --devices 9 -- touch started
	refuses 2 "interface 'nosuch0'" run --roce=lo,nosuch0 -- touch started
	refuses 2 'only one' run --private --fabric x -- touch started
	refuses 2 'cannot write /absent/log' run --log /absent/log -- touch started
	refuses 125 '/dev/null/x' run --fabric /dev/null/x -- touch started
	SOFTVERBS_TRACE=maybe refuses 2 SOFTVERBS_TRACE run -- touch started
	refuses 127 "'no-such-program'" run -- no-such-program
	refuses 127 "'no-such-program'" run --private -- no-such-program
	refuses 126 'Permission denied' run -- /dev/null
}

is_gone() {
	[[ $(ps -o stat= -p "$1") != [RSD]* ]]
}

# stands_in_for_the_command OPTION...
stands_in_for_the_command() {
	sv_start status softverbs run "$@" -- sh -c 'exit 42'
	sv_finish status 42
	same "$(echo in | softverbs run "$@" cat)" in
	same "$(/usr/bin/python3 -c 'import subprocess, sys; print(subprocess.call(sys.argv[1:]))' \
		softverbs run "$@" -- sh -c 'kill -TERM $$')" -15

	for signal in TERM HUP USR1; do
		sv_start trapper softverbs run "$@" -- sh -c "trap 'exit 7' $signal; echo ready; while :; do sleep 0.02; done"
		sv_wait_for grep -q ready trapper.log
		kill -"$signal" "${sv_pids[trapper]}"
		sv_finish trapper 7
	done

	sv_start sleeper softverbs run "$@" -- sh -c 'echo $$; exec sleep 100'
	sv_wait_for grep -q . sleeper.log
	kill -KILL "${sv_pids[sleeper]}"
	sv_finish sleeper 137 2>/dev/null
	sv_wait_for is_gone "$(<sleeper.log)"
}

options_become_variables() {
	sv_run variables softverbs run --devices 2 --roce=lo --log my.log --fault drop=1% --fault delay=1ms --seed 5 -- env
	for expected in DEVICES=2 ROCE=lo "LOG=$PWD/my.log" FAULT=drop=1%,delay=1ms SEED=5; do
		sv_expect variables "^SOFTVERBS_$expected\$"
	done
	same "$(SOFTVERBS_DEVICES=3 softverbs run --devices 2 -- printenv SOFTVERBS_DEVICES)" 2
	[[ $(LD_PRELOAD=libm.so.6 softverbs run -- printenv LD_PRELOAD) == libm.so.6:/* ]] || sv_fail "lost LD_PRELOAD"
	env -i "$(command -v softverbs)" run --private -- /bin/true
	HOME=/absent TMPDIR=/absent XDG_RUNTIME_DIR=/absent softverbs run --private -- true
}

nested_runs_share_everything() {
	local outer inner fresh
	same "$(softverbs run -- softverbs run -- printenv LD_PRELOAD)" "$(softverbs run -- printenv LD_PRELOAD)"
	read -r outer inner fresh <<<"$(softverbs run --private -- sh -c 'echo $SOFTVERBS_FABRIC \
		$(softverbs run -- printenv SOFTVERBS_FABRIC) $(softverbs run --private -- printenv SOFTVERBS_FABRIC)')"
	same "$inner" "$outer"
	[[ $fresh != "$outer" && $outer != "$SOFTVERBS_FABRIC" ]] || sv_fail "a private fabric was not fresh"
	[[ ! -e ${outer%/*} ]] || sv_fail "$outer was left behind"
}

marks_decide_the_status() {
	refuses 1 'no traffic' run --expect-traffic -- true
	refuses 1 '--strict' run --strict -- sh -c ': >$SOFTVERBS_RUN_DIR/strict'
	softverbs run --strict -- true
	softverbs run --expect-traffic -- sh -c 'softverbs run -- true &&
		softverbs run --private -- sh -c ": >\$SOFTVERBS_RUN_DIR/traffic"'
}

a_killed_launcher_is_cleaned_up_after() {
	sv_start killed softverbs run --private -- sh -c 'echo $SOFTVERBS_RUN_DIR; exec sleep 100'
	sv_wait_for grep -q . killed.log
	softverbs run --private -- true
	[[ -d $(<killed.log) ]] || sv_fail "the directory of a live run was removed"
	kill -KILL "${sv_pids[killed]}"
	sv_finish killed 137 2>/dev/null
	softverbs run --private -- true
	[[ ! -e $(<killed.log) ]] || sv_fail "the directory of a killed run stayed"
}

it_runs_from_anywhere() {
	mkdir 'odd: place'
	cp -r "$SV_BUILD/bin" "$SV_BUILD/lib" 'odd: place'
	ln -s 'odd: place/bin/softverbs' link
	sv_run moved ./link run -- cat /proc/self/maps
	sv_expect moved 'odd: place/lib/softverbs/libibverbs.so.1'
	rm "$(dirname "$(./link run -- printenv LD_PRELOAD | cut -d: -f1)")"
}

completions() {
	local COMP_WORDS=(softverbs "$@") COMP_CWORD=$# COMPREPLY
	_softverbs softverbs
	echo "${COMPREPLY[*]}"
}

every_option_is_documented_and_completed() {
	local option variable
	# shellcheck source=../../share/softverbs.bash
	. "$SV_SOURCE/share/softverbs.bash"
	[[ $(softverbs --version) =~ ^softverbs\ [0-9]+\.[0-9]+ ]] || sv_fail "--version"
	same "$(completions ru)" run
	for option in $(softverbs run --help | sed -n 's/^  --\([a-z0-9-]*\).*/\1/p'); do
		variable=SOFTVERBS_$(tr a-z- A-Z_ <<<"$option")
		grep -F -- "\\-\\-${option//-/\\-}" "$SV_SOURCE/share/softverbs.1" | grep -qw "$variable" ||
			sv_fail "softverbs(1) lacks --$option"
		grep -q -- "--$option.*$variable" "$SV_SOURCE/docs/running.md" || sv_fail "running.md lacks --$option"
		same "$(completions run "--$option")" "--$option"
	done
}

bad_input_gets_one_line
stands_in_for_the_command
stands_in_for_the_command --private
options_become_variables
nested_runs_share_everything
marks_decide_the_status
a_killed_launcher_is_cleaned_up_after
it_runs_from_anywhere
every_option_is_documented_and_completed
