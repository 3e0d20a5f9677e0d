#!/bin/bash
# loss.sh PERCENT MTU FAMILY ROUNDS: checked traffic while nftables drops that share of the packets in each direction.
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

sv_need nft
two_hosts "$2" "$3"
segment_before_sending
on_both nft "add table inet loss
	add chain inet loss in { type filter hook input priority 0; }
	add rule inet loss in udp dport 4791 numgen random mod 100 < $1 drop"

run_traffic lossy "$4"
sv_expect lossy-here "^$4 rounds sent, $4 received"
sv_refute lossy-here '^softverbs: '
expect_counter retries -gt 0
expect_counter duplicate_requests -gt 0
expect_no_damage
