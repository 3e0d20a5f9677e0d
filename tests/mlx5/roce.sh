#!/bin/bash
# The ring cases on an Ethernet port, with every packet on the wire.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
softverbs run --mlx5 --roce --wire-only -- "$SV_BUILD/tests/mlx5/mlx5_cases" send_ write_ datagrams_ srq_ nop_ \
	failures_ arming_ tags_eager tags_short tags_a_
