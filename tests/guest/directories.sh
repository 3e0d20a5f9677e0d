#!/bin/bash
# A full /dev/shm is no obstacle, and nothing is left there for good. The test has a /dev/shm and a /tmp of its own.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need ibv_devinfo unshare mount
sv_enter_namespace
if [[ ${1:-} != inside ]]; then
	exec unshare --mount "$0" inside
fi
# The build may lie in what is about to be covered.
exec {build}<"$SV_BUILD"
mount -t tmpfs -o size=8m small /dev/shm
mount -t tmpfs -o size=8m small /tmp
mkdir -p "$SV_TMP" "$SV_BUILD"
mount --no-canonicalize --rbind "/proc/self/fd/$build" "$SV_BUILD"
cd "$SV_TMP"
unset SOFTVERBS_FABRIC

fill() {
	! cat /dev/zero >/dev/shm/filler 2>/dev/null
}

guid() {
	softverbs run "$@" -- ibv_devinfo | grep node_guid
}

lacks() {
	[[ -z $(find /dev/shm /tmp -xdev -name "$1" 2>/dev/null) ]]
}

# A fabric stays where it began, whether /dev/shm fills or empties.
early=$(guid --fabric early)
fill
late=$(guid)
[[ $(guid --fabric early) == "$early" ]] || sv_fail "a fabric moved when /dev/shm filled up"
[[ -n $(guid --private) ]] || sv_fail "there is no private fabric"
sv_run view softverbs run --fabric early -- cat /sys/class/infiniband/softverbs0/ports/1/state
sv_expect view ACTIVE
rm /dev/shm/filler
[[ $(guid) == "$late" ]] || sv_fail "a fabric moved when /dev/shm emptied"

# What a namespace leaves goes after it, and not before.
sv_start job unshare --net softverbs run -- sh -c 'ibv_devinfo && cat /sys/class/infiniband/*/node_guid && exec sleep 60'
sv_wait_for grep -q '^....:....:....:....$' job.log
number=$(stat -Lc %i "/proc/${sv_pids[job]}/ns/net")
softverbs run -- true
! lacks "net-$number" || sv_fail "the fabric of a live namespace was removed"
sv_stop job
softverbs run -- true
lacks "*-$number" || sv_fail "the fabric of an ended namespace is still there"

# A daemon keeps its private fabric, which goes after it.
sv_run first softverbs run --private -- sh -c \
	'ibv_devinfo; (until [ -e go ]; do sleep 0.02; done; ibv_devinfo >daemon.tmp; mv daemon.tmp daemon.log) &'
touch go
sv_wait_for test -e daemon.log
[[ $(grep node_guid daemon.log) == "$(grep node_guid first.log)" ]] || sv_fail "the daemon got another fabric"
sv_wait_for lacks 'run-*'
