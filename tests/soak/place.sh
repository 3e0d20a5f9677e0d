#!/bin/bash
# place.sh one-host|rings-only|one-core|map-memory|wire BLOWS SEED: one soak.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

# A sanitizer makes every round several times slower.
[[ -z $SV_SANITIZE ]] || set -- "$1" $(($2 / 4)) "$3"

options=()
other_host=()
case $1 in
one-host) ;;
rings-only) export API_REFUSE_CMA=1 ;;
one-core) export API_ONE_CORE=1 ;;
map-memory) options=(--map-memory) ;;
wire)
	sv_enter_namespace
	sv_two_hosts 1500
	options=(--roce)
	other_host=("/proc/${sv_pids[peer_host]}/ns/net")
	;;
*) sv_fail "no such place: $1" ;;
esac

softverbs run "${options[@]}" --log explanations -- "$SV_BUILD/tests/soak/soak" "$2" "$3" "${other_host[@]}" || {
	tail -n 40 explanations >&2
	sv_fail "replay with: tests/soak/place.sh $*"
}
