#!/bin/bash
# Eight processes on each host share port 4791, and are killed one after another, its makers first. The rest must lose
# nothing: each also sends numbered datagrams, which nobody would send again.
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

two_hosts 1500 4
forever=4000000000
peer_died=3

progress() {
	stat -c %s "$1-here.rounds" 2>/dev/null || echo 0
}

has_passed() {
	! sv_has_ended "$1-here" || sv_fail "pair $1 has ended"
	(($(progress "$1") > $2))
}

all_go_on() {
	local pair
	for pair in "${pairs[@]}"; do
		sv_wait_for has_passed "$pair" $(($(progress "$pair") + 1))
	done
}

pairs=(1)
start_traffic 1 $forever datagrams
all_go_on
for pair in {2..8}; do
	start_traffic "$pair" $forever datagrams
	pairs+=("$pair")
done
all_go_on

sides=(here peer)
for pair in {1..7}; do
	sv_stop "$pair-${sides[pair % 2]}"
	pairs=("${pairs[@]:1}")
	all_go_on
done
for pair in {1..7}; do
	sv_finish "$pair-${sides[1 - pair % 2]}" $peer_died
done

# Those who made the port are long gone, and a newcomer still gets it.
start_traffic 9 $forever datagrams
pairs+=(9)
all_go_on
touch stop
finish_traffic 8
finish_traffic 9
expect_no_damage
