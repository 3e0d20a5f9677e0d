# shellcheck shell=bash
# What the tests of other people's software share. SV_STACK_PREFIX picks another build of it, such as conda's.
# shellcheck source=../support/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/../support/lib.sh"

# libfabric ignores loopback, and nothing here should touch the machine's own interfaces.
sv_enter_namespace
sv_two_hosts 9000
PATH=${SV_STACK_PREFIX:+$SV_STACK_PREFIX/bin:}$PATH

# These stacks fall back to other transports in silence. SV_STACK_OPTIONS adds options, such as --strict.
read -ra launcher <<<"softverbs run --expect-traffic ${SV_STACK_OPTIONS:-}"
sv_server=("${launcher[@]}" --)
sv_client=("${launcher[@]}" --)
sv_address=10.77.0.1

# Built with its parameter checks, as in Debian 13, UCX refuses its own strong fence on every device but an mlx5.
if [[ $(ucx_info -c 2>&1) == *UCX_FENCE_MODE* && $(ucx_info -v) != *--disable-params-check* ]]; then
	export UCX_FENCE_MODE=weak
fi

# A correct program gets no explanation.
expect_no_explanation() {
	local name
	for name; do
		sv_refute "$name" 'softverbs: '
	done
}
