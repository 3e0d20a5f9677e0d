#!/bin/bash
# debuggers.sh [gcc|clang]: a user's program runs under each of that compiler's sanitizers, and with gcc also under valgrind
# and gdb. They find its bugs and none of ours.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
compiler=${1:-gcc}
sv_need "$compiler"
source=$SV_SOURCE/tests/product/loopback.c

transfers() {
	echo "$*"
	sv_run program softverbs run --expect-traffic -- "$@"
	sv_expect program '^transferred'
	sv_refute program 'Sanitizer|runtime error|softverbs: '
}

for sanitizer in address,undefined thread; do
	"$compiler" -g -fsanitize=$sanitizer -o "$compiler-$sanitizer" "$source" -libverbs
	# Older TSan runtimes cannot cope with the address randomisation of newer kernels.
	transfers setarch -R "./$compiler-$sanitizer"
done
[[ $compiler == gcc ]] || exit 0

sv_need valgrind gdb
transfers env ASAN_OPTIONS=detect_leaks=1 ./gcc-address,undefined
sv_start overflow softverbs run -- ./gcc-address,undefined overflow
sv_finish overflow 1
sv_expect overflow heap-buffer-overflow

gcc -g -o plain "$source" -libverbs
transfers valgrind -q --error-exitcode=9 --leak-check=full ./plain
transfers gdb -batch -nx -return-child-result -ex 'break transfer' -ex run -ex 'continue 3' ./plain
sv_expect program 'Breakpoint 1, transfer'
