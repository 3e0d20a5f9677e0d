#!/bin/bash
# sanitizers.sh [gcc|clang]: valgrind, and Clang's MSan, take what the device wrote as defined, and nothing else. Each
# compiler's ASan reports a transfer into freed memory.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
compiler=${1:-gcc}
sv_need "$compiler"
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

"$compiler" -g -fsanitize=address -o asan "$source" -libverbs
if [[ $compiler == gcc ]]; then
	sv_need valgrind
	gcc -g -o plain "$source" -libverbs
	undefined=('at 0x[0-9A-F]+: branch_on' valgrind -q --error-exitcode=1 ./plain)
else
	clang -g -fsanitize=memory -o msan "$source" -libverbs
	# Older runtimes cannot cope with the address randomisation of newer kernels.
	undefined=('SUMMARY: MemorySanitizer: use-of-uninitialized-value.*(branch_on|msan)' setarch -R ./msan)
fi
for option in --private --strict; do
	judges $option unwritten "${undefined[@]}"
	judges $option freed 'AddressSanitizer: heap-use-after-free' setarch -R ./asan
done
