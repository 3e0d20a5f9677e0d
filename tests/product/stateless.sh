#!/bin/bash
# Strings, rates, conversions and sysfs reads give what the system's libibverbs gives.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

echo value >attribute
sv_run system "$SV_BUILD/tests/product/stateless"
sv_run ours softverbs run -- "$SV_BUILD/tests/product/stateless"
sv_expect ours 'remote access error'
diff system.log ours.log
