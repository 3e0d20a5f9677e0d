#!/bin/bash
# valgrind and MSan take what the device wrote as defined, and nothing else; ASan reports a transfer into freed memory.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need gcc clang valgrind
source=$SV_SOURCE/tests/strict/sanitized.c

# judges OPTION MISTAKE PATTERN COMMAND...
judges() {
	echo "$1 ${*:4}"
	sv_run right softverbs run "$1" -- "${@:4}" written
	[[ $(<right.log) == $'one\none' ]] || sv_fail "the correct program printed: $(<right.log)"
	sv_start wrong softverbs run "$1" -- "${@:4}" "$2"
	sv_finish wrong 1
	sv_expect wrong "$3"
}

gcc -g -o plain "$source" -libverbs
gcc -g -fsanitize=address -o asan "$source" -libverbs
clang -g -fsanitize=memory -o msan "$source" -libverbs
for option in --private --strict; do
	judges $option unwritten 'at 0x[0-9A-F]+: branch_on' valgrind -q --error-exitcode=1 ./plain
	# Older runtimes cannot cope with the address randomisation of newer kernels.
	judges $option unwritten 'SUMMARY: MemorySanitizer: use-of-uninitialized-value.*(branch_on|msan)' setarch -R ./msan
	judges $option freed 'AddressSanitizer: heap-use-after-free' setarch -R ./asan
done
