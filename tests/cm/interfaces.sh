#!/bin/bash
# librdmacm on a host with IPv4, IPv6 and link-local addresses: on an InfiniBand port, and every case on an Ethernet one.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
sv_two_hosts 1500
ip address add fe80::77/64 dev sv0 nodad

cases=$SV_BUILD/tests/cm/cm_interface_cases
softverbs run -- "$cases" network_
softverbs run --roce -- "$cases"
