#!/bin/bash
# The .deb and the tarball run perftest wherever they are unpacked, and shadow nothing.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need dpkg-deb ib_write_bw man

dpkg-deb -x "$SV_BUILD"/packages/softverbs*.deb root
mkdir moved
tar -C moved --strip-components=1 -xf "$SV_BUILD"/packages/softverbs*.tar.gz
[[ $(ls root) == usr && $(cd root/usr/lib && echo *) == 'cmake pkgconfig softverbs' ]] || sv_fail "the .deb has files outside their place"

for prefix in "$PWD/root/usr" "$PWD/moved"; do
	sv_server=("$prefix/bin/softverbs" run --profile mlx5 --)
	sv_client=("$prefix/bin/softverbs" run --profile mlx5 --expect-traffic --)
	sv_pair ib_write_bw -F -n 100
	sv_run maps "$prefix/bin/softverbs" run -- cat /proc/self/maps
	sv_expect maps "$prefix/lib/softverbs/librdmacm.so.1"
	sv_refute maps "$SV_BUILD"
	sv_run manual man --warnings -M "$prefix/share/man" softverbs
	sv_expect manual SOFTVERBS_FABRIC
	sv_refute manual 'warning|@PROJECT'
	[[ -s $prefix/share/bash-completion/completions/softverbs ]] || sv_fail "$prefix has no completion"
	for notice in libdeflate jansson uthash; do
		grep -q Copyright "$prefix/share/doc/softverbs/notices/$notice" || sv_fail "$prefix lacks the notice of $notice"
	done
done
