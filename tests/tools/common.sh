# shellcheck shell=bash
# What the scripts of this folder share. Given `two-hosts [MTU [4|6]]`, they run across a veth, over that IP version.
# shellcheck source=../support/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

# What a pingpong needs to find its peer: nothing, unless the port is Ethernet.
gid_option=()
perftest_option=()
if [[ ${1:-} == two-hosts ]]; then
	sv_enter_namespace
	sv_two_hosts "${2:-9000}"
	sv_server=("${sv_on_peer[@]}" softverbs run --fabric "$SV_TMP/far" --roce --)
	gid_option=(-g 0)
	[[ ${3:-4} == 4 ]] || gid_option=(-g 1) perftest_option=(-x 1)
fi

# expect_clean PATTERN: the client printed its result, and neither side was told of a mistake.
expect_clean() {
	sv_expect client "$1"
	sv_refute client '^softverbs: |invalid data'
	sv_refute server '^softverbs: |invalid data'
}

pingpong() {
	sv_pair "$@" "${gid_option[@]}"
	expect_clean '[0-9]+ iters in |^success'
}

# A row of results begins with the size and the count.
perftest() {
	sv_pair "$@" "${perftest_option[@]}"
	expect_clean '^ *[0-9]+ +[0-9]+ +[0-9.]+ '
}
