#!/bin/bash
# pyverbs.sh [OPTION]...: rdma-core's own test suite under `softverbs run OPTION...`, on an interface with an address.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

/usr/bin/python3 -c 'import pyverbs' 2>/dev/null || sv_skip "python3-pyverbs is not installed"
sv_enter_namespace
sv_two_hosts 1500
sv_patience=280

sv_run suite softverbs run "$@" -- "$SV_SOURCE/tools/pyverbs-suite" --dev softverbs0 --timeout 100
tail -n 1 suite.log
sv_expect suite ' passed, 0 failed'
read -r passed _ < <(tail -n 1 suite.log)
((passed >= ($# ? 157 : 145))) || sv_fail "only $passed passed"

# A test may be skipped only for huge pages or a GPU, or for needing the other link layer.
excused='dmabuf|huge'
(($#)) || excused+='|test_create_ah_roce|test_flow|test_rss|raw_qp'
! grep -P '\tskip\t' suite.log | grep -Ev "^\S*($excused)" || sv_fail "those tests should not be skipped"
