#!/bin/bash
# one_host.sh [OPTION]...: the API cases in a network namespace of their own, under `softverbs run OPTION...`.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
softverbs run "$@" -- "$SV_BUILD/tests/api/api_cases"
