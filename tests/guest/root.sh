#!/bin/bash
# The cases that only root can run, on one host and on the wire.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
((EUID == 0)) || sv_skip "only root can change its user, lock memory without limit and run in real time"
sv_need unshare ip chrt
cases=(setuid_ chroot_ mlockall_)
if chrt --fifo 2 true; then
	cases+=(real_time_)
else
	echo "this system refuses real-time priority, so that case is left out"
fi

softverbs run -- "$SV_BUILD/tests/guest/guest_root_cases" "${cases[@]}"
unshare --net sh -c 'ip link set lo up && exec "$@"' - \
	softverbs run --roce --wire-only -- "$SV_BUILD/tests/guest/guest_root_cases" setuid_ chroot_
