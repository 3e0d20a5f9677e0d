#!/bin/bash
# What --mlx5 changes, that nothing changes without it, and that the tag counters show in each of their places.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
sv_need nm readelf
export LC_ALL=C
library=$SV_BUILD/lib/softverbs/mlx5/libmlx5.so.1
device=/sys/class/infiniband/softverbs0

# shellcheck disable=SC2016 # for the inner shell
look='echo "ids $(cat "$0/device/vendor") $(cat "$0/device/device")"
	echo "atomics $(printenv UCX_IB_INDIRECT_ATOMIC)"
	echo "copies $(tr : "\n" <<<"$LD_PRELOAD" | grep -c libmlx5)"'

sv_run with env UCX_IB_INDIRECT_ATOMIC=y softverbs run --mlx5 -- softverbs run -- bash -c "$look" "$device"
sv_expect with '^ids 0x15b3 0x1017$'
sv_expect with '^atomics n$'
sv_expect with '^copies 1$'
sv_run without softverbs run -- bash -c "$look" "$device"
sv_refute without '15b3|1017'
sv_expect without '^atomics $'
sv_expect without '^copies 0$'

sv_run tags softverbs run --mlx5 -- "$SV_BUILD/tests/mlx5/mlx5_cases" tags_eager tags_are_held
sv_run sysfs softverbs run -- grep . "$device"/ports/1/hw_counters/tag_{matches,unexpected}
sv_expect sysfs 'tag_matches:3$'
sv_expect sysfs 'tag_unexpected:65541$'
sv_run ls softverbs ls --json
sv_expect ls '"tag_matches": 3,'
sv_expect ls '"tag_unexpected": 65541'
sv_run top softverbs top --interval 0.01
sv_expect top '3 matched, 65541 unexpected'

functions() {
	nm -D --defined-only --with-symbol-versions "$1" | awk '$2 == "T" && /@@/ { print $3 }' | sort
}

theirs=$(ldconfig -p | awk '/libmlx5\.so\.1 / && !found++ { print $NF }')
[[ -z ${SV_STACK_PREFIX:-} ]] || theirs=$SV_STACK_PREFIX/lib/libmlx5.so.1
missing=$(comm -23 <(functions "$theirs") <(functions "$library"))
[[ $(functions "$theirs") == *mlx5dv_init_obj* && -z $missing ]] || sv_fail "libmlx5.so.1 lacks: $missing"
[[ -z $SV_SANITIZE ]] || exit 0
if nm -D --defined-only "$library" | grep -Ev ' (MLX5_[0-9.]+$|_*mlx5dv_|uc[tp]_(worker|tag|rkey)_)'; then
	sv_fail "libmlx5.so.1 exports strays"
fi
if readelf -d "$library" | grep NEEDED | grep -Ev '\[(lib(c|dl|rt|pthread)\.so|ld-linux|libibverbs\.so\.1)'; then
	sv_fail "libmlx5.so.1 needs more than glibc"
fi
