#!/bin/bash
# The default fabric where /dev/shm is a container's: 64 MiB, full, or read-only.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

if [[ -z ${SV_IN_NAMESPACE:-} ]]; then
	unshare --user --map-root-user --mount true 2>/dev/null ||
		sv_skip "this system does not allow unprivileged mount namespaces"
	SV_IN_NAMESPACE=1 exec unshare --user --map-root-user --mount "$0"
fi

cases=("$SV_BUILD/tests/robust/robust_cases")
unset SOFTVERBS_FABRIC

mount -t tmpfs -o size=64m none /dev/shm
sv_run small softverbs run -- "${cases[@]}" crowded_host
used=$(df --output=used /dev/shm | tail -n 1)
((used <= 1024)) || sv_fail "64 processes left $used KiB in /dev/shm"

# A full one must give an error or work, and never SIGBUS.
mount -t tmpfs -o size=64k none /dev/shm
head -c 1M /dev/zero >/dev/shm/filler 2>/dev/null || true
softverbs run -- "${cases[@]}" host_with_one_core >full.log 2>&1 || sv_expect full 'softverbs: .*No space left'
sv_refute full 'Bus error|status is 7'

mount -t tmpfs -o ro none /dev/shm
sv_run read-only softverbs run --private -- "${cases[@]}" host_with_one_core
