#!/bin/bash
# Runs restricted.sh under the real Yama of a guest's kernel, whatever this host's does.
# The cache of kernels belongs to whoever runs this, so it stays that user.
export SV_KEEP_ROOT=1
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need qemu-system-x86_64 busybox

export XDG_CACHE_HOME=$SV_BUILD/cache
# A guest has its own /tmp, where the checkout may be, so it unpacks what it needs.
tar -cf files.tar -C "$SV_SOURCE" tests/yama tests/support \
	-C "$SV_BUILD" --exclude='*.a' bin/softverbs lib/softverbs tests/yama/yama_subject
# shellcheck disable=SC2016 # for the guest's shell
"$SV_SOURCE/tools/rxe-guest" -- sh -c 'echo 1 >/proc/sys/kernel/yama/ptrace_scope &&
	mkdir /run/t && tar -xf files.tar -C /run/t && SV_BUILD=/run/t exec /run/t/tests/yama/restricted.sh'
