#!/bin/bash
# docs/errors.md says what the tables say.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

"$SV_BUILD/tests/diag/error_reference" | diff "$SV_SOURCE/docs/errors.md" - ||
	sv_fail "docs/errors.md is out of date: cmake --build build --target error_reference_update"
