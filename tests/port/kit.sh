#!/bin/bash
# A project outside the tree builds on the unpacked tarball: by CMake, by pkg-config and by hand, shared and static.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need cc cmake make pkg-config

mkdir prefix
tar -C prefix --strip-components=1 -xf "$SV_BUILD"/packages/softverbs*.tar.gz
cp -r "$SV_SOURCE/examples/project" project
libraries=$PWD/prefix/lib/softverbs
export PKG_CONFIG_PATH=$PWD/prefix/lib/pkgconfig

says_hello() {
	sv_run hello "$@" "from $*"
	sv_expect hello "^received on softverbs0: from "
	sv_refute hello 'softverbs: '
}

sv_run configure cmake -S project -B build -DCMAKE_PREFIX_PATH="$PWD/prefix"
sv_refute configure Warning
sv_run build cmake --build build
sv_run ctest env -C build ctest --verbose
sv_expect ctest 'received on softverbs0: a private fabric'
sv_expect ctest '0 tests failed out of 3'

sv_run make make -C project
says_hello project/hello
says_hello project/hello-static
[[ $(readelf -d project/hello-static) != *NEEDED* ]] || sv_fail "hello-static is not static"
says_hello softverbs run --private --expect-traffic -- project/hello-static

cc -o by-hand project/hello.c -L"$libraries" -Wl,-rpath,"$libraries" -lrdmacm -libverbs
says_hello ./by-hand

echo "A program that calls no verb itself still gets the libraries, and the view of sysfs"
cat >look.c <<-'EOF'
	#include <unistd.h>
	int main(void) { return access("/sys/class/infiniband/softverbs0", F_OK); }
EOF
read -ra flags < <(pkg-config --libs softverbs)
cc -o look look.c -Wl,--as-needed "${flags[@]}"
./look
[[ $(ldd look) == *"lib/softverbs/librdmacm.so.1"* ]] || sv_fail "look lacks our librdmacm"

echo "The static library leaves the program all other names"
! nm -g --defined-only "$libraries/libsoftverbs.a" | awk 'NF == 3 { print $3 }' | sort -u |
	grep -vxFf <(nm -D --defined-only "$libraries"/lib{ibverbs,rdmacm}.so.1 | awk '{ sub(/@.*/, ""); print $3 }') ||
	sv_fail "libsoftverbs.a has those global symbols"
