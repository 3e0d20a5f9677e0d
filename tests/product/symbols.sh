#!/bin/bash
# The libraries export the ABI of rdma-core 44 to 65 and nothing else, and are good guests in another's process.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need nm readelf
export LC_ALL=C
lib=$SV_BUILD/lib/softverbs
abi=$SV_SOURCE/tests/product/abi

exports() {
	nm -D --defined-only --with-symbol-versions "$1" | awk '$2 != "A" { print $3 }' | sort
}

exports "$lib/libibverbs.so.1" | grep -v '@@SOFTVERBS_PRIVATE$' >actual
{
	cat "$abi/libibverbs.txt" "$abi/libibverbs-private.txt"
	printf '%s\n' verbs_register_driver_{10..99} __asan_default_options
} | sort | diff - actual || sv_fail "libibverbs.so.1 lacks what is marked <, and should not export what is marked >"
exports "$lib/librdmacm.so.1" | diff <(sort "$abi/librdmacm.txt") - || sv_fail "the exports of librdmacm.so.1 differ"
for alias in libibverbs-alias.so librdmacm-alias.so; do
	[[ -z $(exports "$lib/$alias") ]] || sv_fail "$alias should be empty"
done

for library in "$lib"/*.so*; do
	# Those are for the linker.
	[[ ! -L $library && $library != */libsoftverbs.so ]] || continue
	soname=${library##*/}
	dynamic=$(readelf -d "$library")
	[[ $dynamic == *"soname: [${soname/-alias/}]"* ]] || sv_fail "$library has another soname"
	[[ $dynamic == *NODELETE* ]] || sv_fail "dlclose could unmap $library"
	# The hooks are only ever preloaded. Elsewhere than on x86-64, the guarded copy needs such a variable.
	[[ $dynamic != *STATIC_TLS* || $soname == libsoftverbs-strict.so || $(uname -m) != x86_64 ]] ||
		sv_fail "dlopen of $library would need room in the static TLS block"
	if grep NEEDED <<<"$dynamic" | grep -Ev '\[(libc\.so|ld-linux|libibverbs\.so\.1|librdmacm\.so\.1)'; then
		sv_fail "$library needs more than glibc"
	fi
	if nm -D --undefined-only "$library" | grep -Ew 'exit|_exit|stdout|printf|__printf_chk|puts|putchar|s?rand(om)?|strtok'; then
		sv_fail "$library could end its host, write to its stdout or disturb its state"
	fi
	if ldd -r "$library" 2>&1 | grep -E 'undefined symbol|not found'; then
		sv_fail "$library does not load"
	fi
done

# Vendor libraries bind every symbol at load, so this catches a private name that is newer than our list.
vendor_libraries=$(ldconfig -p | awk '/lib(mlx4|mlx5|efa|mana)\.so\.1 / { print $NF }')
[[ -n $vendor_libraries ]] || sv_skip "ibverbs-providers is not installed"
for vendor in $vendor_libraries; do
	sv_run vendor softverbs run -- env LD_BIND_NOW=1 bash -c "LD_PRELOAD=\$LD_PRELOAD:$vendor exec true"
	sv_refute vendor .
done
