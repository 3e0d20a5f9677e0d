#!/bin/bash
# Programs that cannot be given the device still run, and the user is told why. Those that open our libraries oddly get them.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need cc musl-gcc python3

cat >plain.c <<-'EOF'
	#include <stdio.h>
	#include <stdlib.h>
	int main(int argc, char **argv) { printf("ran with [%s] and [%s]%s\n", argv[argc - 1], getenv("KEPT"), MORE); }
EOF
cc -DMORE='""' -static -o static plain.c
musl-gcc -DMORE='""' -o musl plain.c
musl-gcc -DMORE='" libibverbs.so.1"' -o musl-verbs plain.c
printf '#!%s/musl\n' "$PWD" >script
chmod +x script
export KEPT=kept PATH=$PWD:$PATH

# warns PATTERN COMMAND...: once, and the command runs.
warns() {
	sv_run warned softverbs run -- "${@:2}"
	sv_expect warned "^softverbs: .*$1"
	sv_expect warned '^ran with .* and \[kept\]'
	[[ $(wc -l <warned.log) == 2 ]] || sv_fail "$2 gave more than one warning"
	sv_run quiet softverbs run --quiet -- "${@:2}"
	sv_refute quiet softverbs:
}

warns 'statically linked' ./static
warns 'another C library' musl
warns 'another C library' ./script
warns 'musl-verbs runs without the device' sh -c musl-verbs
sv_run nested softverbs run -- softverbs run --quiet -- musl
sv_run dynamic softverbs run -- true
sv_refute dynamic .

setuid=$(find /usr/bin/{mount,umount,su} -perm -4000 ! -uid "$(id -u)" -print -quit)
if [[ -n $setuid && $(findmnt -no OPTIONS -T "$setuid") != *nosuid* ]]; then
	sv_run setuid softverbs run -- "$setuid" --version
	sv_expect setuid '^softverbs: .*setuid'
fi

echo "A child built for musl runs, in silence, however it is started"
sv_run children softverbs run -- "$SV_BUILD/tests/port/spawner" "$PWD/musl"
[[ $(sort -u children.log | grep -c '^ran with \[.*\] and \[kept\]$') == 10 ]] || sv_fail "$(<children.log)"
sv_refute children softverbs:
sv_run others softverbs run -- "$SV_BUILD/tests/port/spawner" "$(command -v printenv)" LD_PRELOAD
[[ $(grep -c libibverbs others.log) == 10 ]] || sv_fail "an ordinary child lost the libraries: $(<others.log)"

echo "dlopen of the system's libraries gets ours"
cat >opener.py <<-'EOF'
	import ctypes, os, sys
	for path in sys.argv[1:]:
	    library = ctypes.CDLL(path)
	    count = ctypes.c_int()
	    (library.rdma_get_devices if "rdmacm" in path else library.ibv_get_device_list)(ctypes.byref(count))
	    assert count.value == 1, path
	    assert os.path.realpath(path) not in open("/proc/self/maps").read(), path
	ctypes.CDLL(None).dlmopen(ctypes.c_long(-1), sys.argv[1].encode(), os.RTLD_LAZY)
EOF
verbs=$(cc -print-file-name=libibverbs.so) cm=$(cc -print-file-name=librdmacm.so)
whole=$(realpath "$verbs")
sv_run opened softverbs run -- python3 opener.py "$verbs" "$verbs.1" "$whole" "${whole##*/}" "$cm.1" libibverbs.so
sv_expect opened '^softverbs: dlmopen .* no software device'

echo "dlopen still searches its caller's RUNPATH"
mkdir plugins
cc -shared -o plugins/libplugin.so -xc /dev/null
cat >host.c <<-'EOF'
	#include <dlfcn.h>
	int main(void) { return dlerror() || !dlopen("libplugin.so", RTLD_NOW) || !dlopen("$ORIGIN/plugins/libplugin.so", RTLD_NOW); }
EOF
cc -o host host.c -Wl,--enable-new-dtags,-rpath,"$PWD/plugins" -ldl
softverbs run -- ./host || sv_fail "the plugin was not found"

echo "--map-memory says once that it has no effect without restartable sequences"
GLIBC_TUNABLES=glibc.pthread.rseq=0 sv_run unmapped softverbs run --map-memory -- \
	softverbs run -- "$SV_BUILD/lib/softverbs/self-test"
[[ $(grep -c '^softverbs: .*--map-memory has no effect' unmapped.log) == 1 ]] || sv_fail "$(<unmapped.log)"
