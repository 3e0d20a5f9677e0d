# shellcheck shell=bash
# What test scripts share. A script sources this first; run by hand, it starts again through run-test.
set -euo pipefail

if [[ -z ${SV_TMP:-} ]]; then
	exec "$(dirname "${BASH_SOURCE[0]}")/run-test" "$0" "$@"
fi

sv_script=("$0" "$@")
declare -A sv_pids=()
# What sv_pair puts before each side, and where its client connects to.
sv_server=(softverbs run --)
sv_client=(softverbs run --)
sv_address=127.0.0.1
# The longest that one program or one wait may take, in seconds.
sv_patience=${SV_PATIENCE:-60}

sv_fail() {
	echo "FAIL: $*" >&2
	exit 1
}

sv_skip() {
	echo "SKIP: $*" >&2
	exit 77
}

# sv_need PROGRAM...
sv_need() {
	local program
	for program; do
		command -v "$program" >/dev/null || sv_skip "$program is not installed"
	done
}

sv_kill_tree() {
	local child
	for child in $(pgrep -P "$1"); do
		sv_kill_tree "$child"
	done
	kill -KILL "$1" 2>/dev/null || true
}

# Ends what is still running. A failed test shows the logs of the programs that it had not finished with.
sv_clean_up() {
	local status=$? name
	for name in "${!sv_pids[@]}"; do
		sv_stop "$name"
		((status == 0 || status == 77)) || sv_show "$name"
	done
}
trap sv_clean_up EXIT

sv_show() {
	tail -n 60 "$SV_TMP/$1.log" | sed "s/^/[$1] /" >&2
}

# sv_start NAME COMMAND...: starts it in the background, with its output in NAME.log and its pid in ${sv_pids[NAME]}.
sv_start() {
	local name=$1
	shift
	: >"$SV_TMP/$name.log"
	"$@" >>"$SV_TMP/$name.log" 2>&1 &
	sv_pids[$name]=$!
}

sv_has_ended() {
	! kill -0 "${sv_pids[$1]}" 2>/dev/null
}

# sv_wait_for COMMAND...: until it succeeds.
sv_wait_for() {
	local deadline=$((SECONDS + sv_patience))
	until "$@"; do
		((SECONDS < deadline)) || sv_fail "timed out waiting for: $*"
		sleep 0.02
	done
}

# sv_finish NAME [STATUS]: waits for it, and fails unless it exits with STATUS, by default 0.
sv_finish() {
	local status=0
	sv_wait_for sv_has_ended "$1"
	wait "${sv_pids[$1]}" || status=$?
	((status == ${2:-0})) || sv_fail "$1 exited with $status, not ${2:-0}"
	unset "sv_pids[$1]"
}

# sv_stop NAME: kills it and its children.
sv_stop() {
	{
		sv_kill_tree "${sv_pids[$1]}"
		wait "${sv_pids[$1]}" || true
	} 2>/dev/null
	unset "sv_pids[$1]"
}

# sv_run NAME COMMAND...: runs it to a successful end.
sv_run() {
	sv_start "$@"
	sv_finish "$1"
}

# sv_expect NAME PATTERN and sv_refute NAME PATTERN: whether NAME.log matches the extended regular expression.
sv_expect() {
	grep -aEq -- "$2" "$SV_TMP/$1.log" || {
		sv_show "$1"
		sv_fail "$1 did not print: $2"
	}
}

sv_refute() {
	! grep -aE -- "$2" "$SV_TMP/$1.log" >&2 || sv_fail "$1 printed: $2"
}

# Prints a TCP port that is not in use, below those that the kernel hands out.
sv_free_port() {
	local port
	while :; do
		port=$((10000 + SRANDOM % 22000))
		grep -qs "$(printf ':%04X ' "$port")" /proc/net/tcp /proc/net/tcp6 || break
	done
	echo "$port"
}

sv_is_listening() {
	local net=/proc/${sv_pids[$1]}/net
	! sv_has_ended "$1" || sv_fail "$1 ended before it listened on port $2"
	grep -Eqs "$(printf ':%04X' "$2") 0+:0000 0A " "$net/tcp" "$net/tcp6"
}

# sv_wait_listener NAME PORT: until that TCP port listens in NAME's network namespace.
sv_wait_listener() {
	sv_wait_for sv_is_listening "$1" "$2"
}

# sv_pair COMMAND...: runs `COMMAND -p PORT` as server and `COMMAND -p PORT ADDRESS` as client, as the pingpongs and
# perftest want. Both must succeed; their output is in server.log and client.log.
sv_pair() {
	local port
	port=$(sv_free_port)
	echo "$*"
	sv_start server "${sv_server[@]}" "$@" -p "$port"
	sv_wait_listener server "$port"
	sv_run client "${sv_client[@]}" "$@" -p "$port" "$sv_address"
	sv_finish server
}

# Starts the script again as root of new user and network namespaces, with loopback up. Call it first.
sv_enter_namespace() {
	if [[ -z ${SV_IN_NAMESPACE:-} ]]; then
		sv_need unshare ip
		unshare --user --map-root-user --net ip link set lo up 2>/dev/null ||
			sv_skip "this system does not allow unprivileged network namespaces"
		SV_IN_NAMESPACE=1 exec unshare --user --map-root-user --net "${sv_script[@]}"
	fi
	ip link set lo up
}

sv_has_own_network() {
	[[ $(readlink "/proc/$1/ns/net") != "$(readlink /proc/self/ns/net)" ]]
}

sv_link_is_up() {
	[[ $("$@" ip -o link show sv0) == *"state UP"* ]]
}

sv_configure_host() {
	local number=$1 mtu=$2
	shift 2
	"$@" ip -batch - <<-EOF
		link set lo up
		link set sv0 addrgenmode none
		address add 10.77.0.$number/24 dev sv0
		address add fd77::$number/64 dev sv0 nodad
		link set sv0 mtu $mtu up
	EOF
}

# sv_two_hosts [MTU]: after sv_enter_namespace, joins this host (10.77.0.1, fd77::1) to a second one (10.77.0.2,
# fd77::2) by a veth, named sv0 at both ends. "${sv_on_peer[@]}" COMMAND runs there, and so do sv_pair's servers.
sv_two_hosts() {
	sv_start peer_host unshare --net setpriv --pdeathsig KILL sleep infinity
	sv_wait_for sv_has_own_network "${sv_pids[peer_host]}"
	sv_on_peer=(nsenter "--net=/proc/${sv_pids[peer_host]}/ns/net")
	ip link add name sv0 type veth peer name sv0 netns "${sv_pids[peer_host]}"
	sv_configure_host 1 "${1:-1500}"
	sv_configure_host 2 "${1:-1500}" "${sv_on_peer[@]}"
	sv_wait_for sv_link_is_up
	sv_wait_for sv_link_is_up "${sv_on_peer[@]}"
	sv_server=("${sv_on_peer[@]}" softverbs run --roce --)
	sv_client=(softverbs run --roce --)
	sv_address=10.77.0.2
}
