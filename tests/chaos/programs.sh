#!/bin/bash
# programs.sh SEEDS [FIRST]: others' programs, which check their own data, under --chaos with each seed.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need rping
stacks=$SV_SOURCE/tests/stacks

is_listening() {
	softverbs ls | grep -Eq 'LISTEN +7174 '
}

for ((seed = ${2:-1}; seed < ${2:-1} + $1; seed++)); do
	echo "seed $seed"
	sv_start server softverbs run --chaos --seed "$seed" -- rping -s -V -C 20 -S 9000 -a 127.0.0.1 -p 7174
	sv_wait_for is_listening
	sv_run client softverbs run --chaos --seed "$seed" -- rping -c -V -v -C 20 -S 9000 -a 127.0.0.1 -p 7174
	sv_finish server
	sv_expect client 'rdma-ping-19:'
	sv_refute client 'mismatch|^softverbs: '

	export SV_STACK_OPTIONS="--chaos --seed $seed"
	"$SV_SOURCE/tests/support/run-test" "$stacks/libfabric.sh"
	"$SV_SOURCE/tests/support/run-test" "$stacks/mpi.sh" ucx 1
	"$SV_SOURCE/tests/support/run-test" "$stacks/mpi.sh" libfabric 1
done
