#!/bin/bash
# paths.sh one_thread|two_threads EPISODES SEED...: plays each seed's script on every path, and compares the transcripts.
# SCRIPT_FIRST=N starts at episode N, and SCRIPT_PATHS names the paths; the first is the one to agree with.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

sv_enter_namespace
variant=$1
export SCRIPT_EPISODES=$2 SCRIPT_SEED
# `mixed` has roles alone at one end, and everything at the other.
all_paths='roles fast direct mapped mixed wire'
# Pages move only in a process with one thread, and TSan has one of its own.
[[ $SV_SANITIZE != *thread* ]] || all_paths=${all_paths/ mapped/}
# --strict is here only to choose a path. Some episodes put unfenced WRITEs behind READs on purpose.
export SOFTVERBS_SUPPRESS=$SV_TMP/suppressions
echo missing-fence >"$SOFTVERBS_SUPPRESS"
read -ra paths <<<"${SCRIPT_PATHS:-$all_paths}"

# expect_counters PATH NAME=0|NAME=some...: the proof that a run took its path.
expect_counters() {
	local path=$1 counters wanted value
	counters=$(softverbs ls --json --fabric "$PWD/fabric")
	for wanted in "${@:2}"; do
		value=$(grep -oP "\"${wanted%=*}\": *\\K[0-9]+" <<<"$counters" | tail -n 1)
		case ${wanted#*=} in
		0) ((value == 0)) ;;
		some) ((value >= SCRIPT_EPISODES / 4)) ;;
		esac || sv_fail "on the $path path, ${wanted%=*} is $value and should be ${wanted#*=}"
	done
}

play() {
	local path=$1 prefix=() options=() proof=()
	case $path in
	roles) options=(--strict) proof=(direct_copies=0 wire_tx_packets=0) ;;
	fast) prefix=(env API_REFUSE_CMA=1) proof=(direct_copies=0 wire_tx_packets=0) ;;
	direct) proof=(direct_copies=some mapped=0 wire_tx_packets=0) ;;
	mapped) options=(--map-memory) proof=(mapped=some wire_tx_packets=0) ;;
	mixed) prefix=(env SCRIPT_B=SOFTVERBS_STRICT=1) options=(--map-memory) proof=(wire_tx_packets=0) ;;
	wire) options=(--roce --wire-only) proof=(direct_copies=0 wire_tx_packets=some) ;;
	*) sv_fail "there is no path called $path" ;;
	esac
	mkdir -p "$SV_TMP/$SCRIPT_SEED/$path"
	cd "$SV_TMP/$SCRIPT_SEED/$path"
	"${prefix[@]}" softverbs run --quiet --fabric "$PWD/fabric" "${options[@]}" -- \
		"$SV_BUILD/tests/differential/differential_script" "$variant" | sed "s/^/seed $SCRIPT_SEED, $path: /" ||
		sv_fail "the script of seed $SCRIPT_SEED failed on the $path path"
	expect_counters "$path" "${proof[@]}"
}

# Shows the episode in which the two first differ.
compare() {
	local transcript line
	cd "$SV_TMP/$SCRIPT_SEED"
	for transcript in "$1"/transcript-*; do
		(($(grep -c ^episode "$transcript") == SCRIPT_EPISODES)) || sv_fail "$transcript is cut short"
		line=$(cmp "$transcript" "$2/${transcript#*/}" | grep -oP 'line \K[0-9]+') || true
		cmp -s "$transcript" "$2/${transcript#*/}" && continue
		head -n "$line" "$transcript" | tac | sed '/^episode/q' | tac >&2 || true
		diff -U0 "$transcript" "$2/${transcript#*/}" | head -n 20 >&2 || true
		sv_fail "with seed $SCRIPT_SEED, the $1 and $2 paths disagree"
	done
}

for SCRIPT_SEED in "${@:3}"; do
	for path in "${paths[@]}"; do
		play "$path"
		compare "${paths[0]}" "$path"
	done
done
