#!/bin/bash
# --any-user lets the command's descendants talk whichever user they become, and admits nobody else.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need ibv_rc_pingpong ibv_devinfo setpriv

sv_start alone softverbs run --any-user -- true
sv_finish alone 2
sv_expect alone 'any-user.* needs --private'

((EUID == 0)) || sv_skip "only root can be two users"
mkdir product
cp -r "$SV_BUILD/bin" "$SV_BUILD/lib" product
chmod -R a+rX .
PATH=$SV_TMP/product/bin:$PATH
as_daemon="setpriv --reuid=65534 --regid=65534 --clear-groups"
outsider=(setpriv --reuid=65533 --regid=65533 --clear-groups)

guid() {
	grep -E 'node_guid' "$1.log" | sort -u | wc -l
}

# Without the option, the other user is refused.
sv_start plain softverbs run --private -- sh -c "$as_daemon ibv_devinfo"
sv_wait_for sv_has_ended plain
sv_refute plain hca_id

sv_run same softverbs run --private --any-user -- sh -c \
	"umask 077; $as_daemon ibv_devinfo && ibv_devinfo && $as_daemon softverbs run -- cat /sys/class/infiniband/*/ports/1/state"
(($(guid same) == 1)) || sv_fail "the two users saw different fabrics"
sv_expect same '4: ACTIVE'

port=$(sv_free_port)
sv_start command softverbs run --private --any-user --expect-traffic -- sh -c "umask 077
	echo \$SOFTVERBS_FABRIC >fabric
	$as_daemon ibv_rc_pingpong -p $port -s 65536 -n 50 &
	until [ -e go ]; do sleep 0.02; done
	ibv_rc_pingpong -p $port -s 65536 -n 50 127.0.0.1 && wait \$!"
sv_wait_listener command "$port"
fabric=$(<fabric)
top=${fabric%/secret-*}
secret=${fabric#"$top"/}
! "${outsider[@]}" ls "$top" 2>/dev/null || sv_fail "an outsider can list $top"
! grep -as "${secret%/*}" /proc/net/unix /proc/locks /proc/[0-9]*/cmdline | grep -av grep || sv_fail "the name shows"
touch go
sv_finish command
[[ ! -e $top ]] || sv_fail "$top was left behind"
