#!/bin/bash
# `softverbs sysfs` gives a program that is outside the launcher the device, current counters and the rest of /sys.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need ibv_rc_pingpong

root=$(softverbs sysfs)
port=$root/class/infiniband/softverbs0/ports/1
[[ $(<"$port/state") == '4: ACTIVE' && $(<"$port/counters/port_xmit_packets") == 0 ]] || sv_fail "no idle port in $root"
for path in class/net/lo/mtu devices/system/cpu/online; do
	cmp "$root/$path" "/sys/$path"
done
ethernet=$(softverbs run --roce=lo -- softverbs sysfs)
[[ $(<"$ethernet/class/infiniband/softverbs0/ports/1/link_layer") == Ethernet ]] || sv_fail "--roce was ignored"

sv_start follower softverbs sysfs --follow
sv_wait_for grep -qxF "$root" follower.log
sv_pair ibv_rc_pingpong -n 100
sv_wait_for grep -q '^[1-9]' "$port/counters/port_xmit_packets"
sv_stop follower

sv_start wrong softverbs sysfs --fabric /dev/null/x
sv_finish wrong 125
