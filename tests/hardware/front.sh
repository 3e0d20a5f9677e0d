#!/bin/bash
# --hardware and `softverbs profile`, with our own libraries standing in for the system's.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"
# shellcheck source=cases.sh
. "$(dirname "$0")/cases.sh"

# refused STATUS PATTERN COMMAND...
refused() {
	sv_start said "${@:3}"
	sv_finish said "$1"
	said "$2"
}

for option in --roce --devices=2 --map-memory --private --fabric=other --profile=rxe --pcap=file --mlx5 --chaos; do
	refused 2 "^softverbs: ${option%=*} .* needs softverbs' own device" softverbs run --hardware $option -- true
done
[[ ! -e file ]] || sv_fail "a refused --pcap made its file"
for fault in drop=5% delay=1ms wr=RETRY_EXC_ERR@1 port=down@1s; do
	refused 2 "fault $fault needs softverbs' own device" \
		softverbs run --hardware --fault "ibv_reg_mr=ENOMEM,$fault" -- true
done
refused 2 'SOFTVERBS_ROCE' env SOFTVERBS_ROCE=1 softverbs run --hardware -- true

# A machine with no device, also as seen from inside a run that has ours.
if [[ ! -d /sys/class/infiniband_verbs ]]; then
	refused 125 'hardware: .* finds no RDMA device' softverbs run --hardware -- true
	refused 125 'hardware: .* finds no RDMA device' softverbs run -- softverbs run --hardware -- true
	refused 125 'profile: .* finds no RDMA device' softverbs profile
fi

export LD_LIBRARY_PATH=$SV_BUILD/lib/softverbs
export LD_PRELOAD=$SV_BUILD/tests/hardware/libhardware_stand_in.so ASAN_OPTIONS=verify_asan_link_order=0:${ASAN_OPTIONS:-}
check_front softverbs0

# The profile of a device that has a profile is that profile again.
softverbs profile >own.profile
! grep -v '^#' own.profile | grep . || sv_fail "our own device differs from itself"
for name in mlx4 pvrdma rxe; do
	STAND_IN_PROFILE=$name softverbs profile softverbs0 >found.profile
	grep -q '^max_qp_wr = \|^max_sge = \|^xrc = no' found.profile || sv_fail "nothing was found of $name"
	STAND_IN_PROFILE=$PWD/found.profile softverbs profile | diff found.profile - || sv_fail "$name does not come back"
done
STAND_IN_PROFILE=pvrdma softverbs profile >said.log
said '^max_qp_wr = 1024$' '^uc = no$' '^extended_cq = no$' '^resize_cq = no$' '^rereg_mr = no$' '^ethernet = yes$'
refused 2 "there is no device 'mlx5_0'; this machine has softverbs0" softverbs profile mlx5_0
refused 2 'name one of .*: softverbs0, softverbs1' env STAND_IN_DEVICES=2 softverbs profile
