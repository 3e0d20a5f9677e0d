#!/bin/bash
# Runs restricted.sh under the real Yama of a guest's kernel, whatever this host's does.
# The cache of kernels belongs to whoever runs this, so it stays that user.
export SV_KEEP_ROOT=1
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need qemu-system-x86_64 busybox

export XDG_CACHE_HOME=$SV_BUILD/cache
# shellcheck disable=SC2016 # for the guest's shell
"$SV_SOURCE/tools/rxe-guest" -- env SV_BUILD="$SV_BUILD" \
	sh -c 'echo 1 >/proc/sys/kernel/yama/ptrace_scope && exec "$0"' "$SV_SOURCE/tests/yama/restricted.sh"
