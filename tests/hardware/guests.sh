# shellcheck shell=bash
# What the tests with a guest share. Each script runs again inside its guests, with the name of one of its functions.
# The cache of kernels belongs to whoever runs this, so it stays that user.
export SV_KEEP_ROOT=1
# shellcheck source=../support/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

guest=$SV_SOURCE/tools/rxe-guest
export XDG_CACHE_HOME=$SV_BUILD/cache
sv_patience=${SV_PATIENCE:-600}

# A guest has its own /tmp, where the checkout may be, so it unpacks what it needs there.
pack_for_guests() {
	tar -cf files.tar -C "$SV_SOURCE" tests/hardware tests/support tools/pyverbs-suite \
		-C "$SV_BUILD" bin/softverbs lib/softverbs/{hardware,lib{ibverbs,rdmacm}-alias.so} \
		tests/hardware/hardware_{subject,survey}
}

# in_guest FUNCTION [OPTION]...: the options are rxe-guest's. What the function leaves in $shared comes back.
in_guest() {
	# shellcheck disable=SC2016 # for the guest's shell
	"${under[@]}" "$guest" "${@:2}" -- bash -c 'mkdir /run/t && tar -xf files.tar -C /run/t && export shared=$PWD &&
		cd /run/t && SV_TMP=$PWD SV_SOURCE=$PWD SV_BUILD=$PWD PATH=$PWD/bin:$PATH exec "tests/hardware/$0" "$1"' \
		"${0##*/}" "$1"
}
under=()
shared=${shared:-$PWD}
