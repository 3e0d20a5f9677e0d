#!/bin/bash
# cases.sh PREFIX...: those cases, as a user who is root only in a namespace.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
sv_need tc
API_JOBS=${API_JOBS:-3} softverbs run --roce -- "$SV_BUILD/tests/network/network_cases" "$@"
