#!/bin/bash
# Runs link_test.c where port 4791 is free and nothing can leave.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
ip link set lo mtu 2000
"$SV_BUILD/tests/wire/wire_link_test"
