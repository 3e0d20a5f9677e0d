#!/bin/bash
# Nobody else can enter a user's fabric, and a name that somebody else took is not used. It takes root to be two users;
# without it, root's own directories stand in for the other user's.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need ibv_devinfo ibv_rc_pingpong

owner=()
other=()
if ((EUID == 0)); then
	owner=(setpriv --reuid=65534 --regid=65534 --clear-groups)
	other=(setpriv --reuid=65533 --regid=65533 --clear-groups)
	mkdir product
	cp -r "$SV_BUILD/bin" "$SV_BUILD/lib" product
	chmod -R a+rX product
	PATH=$SV_TMP/product/bin:$PATH
fi
chmod 1777 .
umask 0

port=$(sv_free_port)
sv_start server "${owner[@]}" softverbs run --fabric "$PWD/mine" -- ibv_rc_pingpong -p "$port"
sv_wait_listener server "$port"
[[ $(stat -c %a mine) == 700 ]] || sv_fail "the fabric has mode $(stat -c %a mine)"

foreign=/etc
if ((EUID == 0)); then
	sv_start intruder "${other[@]}" softverbs run --fabric "$PWD/mine" -- ibv_devinfo
	sv_wait_for sv_has_ended intruder
	sv_expect intruder 'softverbs: .*another user'
	sv_refute intruder hca_id
	sv_start onlooker "${other[@]}" env "SOFTVERBS_FABRIC=$PWD/mine" softverbs ls
	sv_wait_for sv_has_ended onlooker
	sv_refute onlooker pingpong

	mkdir -m 1777 common
	"${other[@]}" mkdir -m 777 common/softverbs-65534 taken
	sv_run squatted "${owner[@]}" softverbs run --fabric "$PWD/common" -- ibv_devinfo
	sv_expect squatted PORT_ACTIVE
	[[ -z $(ls -A common/softverbs-65534) ]] || sv_fail "a directory of another user's was used"
	foreign=$PWD/taken
fi

sv_start trespasser "${owner[@]}" softverbs run --fabric "$foreign" -- ibv_devinfo
sv_wait_for sv_has_ended trespasser
sv_expect trespasser "softverbs: .*$foreign"
sv_refute trespasser hca_id

sv_run client "${owner[@]}" softverbs run --fabric "$PWD/mine" -- ibv_rc_pingpong -p "$port" -n 1000 127.0.0.1
sv_finish server
