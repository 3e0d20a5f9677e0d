#!/bin/bash
# Other preloaded libraries: rdma-core's librspreload, which makes rsockets of sockets, and jemalloc.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_enter_namespace
program=$SV_BUILD/tests/guest/guest_sockets
rspreload=$(compgen -G '/usr/lib*/*/rsocket/librspreload.so' | head -1) || sv_skip "librdmacm1 is not installed"
jemalloc=$(ldconfig -p | awk '/libjemalloc\.so\.2 / { print $NF; exit }')
[[ -n $jemalloc ]] || sv_skip "libjemalloc2 is not installed"

# shellcheck disable=SC2016 # for the inner shell
with=(sh -c 'LD_PRELOAD=$0:$LD_PRELOAD exec "$@"')

# exchange OPTIONS SERVER-PREFIX...: the client is always preloaded.
exchange() {
	local options
	read -ra options <<<"$1"
	shift
	sv_start server "$@" "$program" server 7411
	sv_wait_for grep -q listening server.log
	sv_run client softverbs run "${options[@]}" -- "${with[@]}" "$rspreload" "$program" client 7411
	sv_finish server
}

for options in '' --roce '--roce --wire-only' '--profile pvrdma'; do
	echo "with '$options'"
	# shellcheck disable=SC2086 # several words
	exchange "$options --expect-traffic" softverbs run $options -- "${with[@]}" "$rspreload"
	exchange "$options" env
done

softverbs run -- "${with[@]}" "$jemalloc" "$SV_BUILD/tests/guest/guest_cases" mapped_
