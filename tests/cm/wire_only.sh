#!/bin/bash
# The cases of librdmacm with every MAD and packet on UDP, in a network namespace of their own.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
softverbs run --roce --wire-only -- "$SV_BUILD/tests/cm/cm_cases"
