#!/bin/bash
# api.sh MTU FAMILY [CASE]...: the API suite, with the second side of each case on another host.
# shellcheck source=hosts.sh
. "$(dirname "$0")/hosts.sh"

two_hosts "$1" "$2"
(($2 == 4)) || export API_IPV6=1
API_PEER=${sv_on_peer[*]} "${sv_client[@]}" "$SV_BUILD/tests/api/api_cases" "${@:3}"
expect_counter wire_rx_packets -gt 100
expect_no_damage
