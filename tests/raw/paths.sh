#!/bin/bash
# The same cases, with the same expected frames and completions, on each path that a frame can take.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

cases=$SV_BUILD/tests/raw/raw_cases
export API_JOBS=1
echo 'ethernet = yes' >ethernet.profile

sv_enter_namespace
sv_run processes softverbs run --profile ./ethernet.profile -- "$cases"
sv_run threads env API_PEER=thread softverbs run --profile ./ethernet.profile -- "$cases"
sv_run tapped softverbs run --profile ./ethernet.profile --pcap frames.pcap -- "$cases"

# With a packet socket too. Nothing else may be on this link, since sniffers and default rules would get it.
echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
ip link add name sv0 type veth peer name sv1
ip address add 10.77.0.1/24 dev sv0
ip link set sv1 up
ip link set sv0 up
sv_wait_for sv_link_is_up
sv_run interface softverbs run --roce -- "$cases"
