#!/bin/bash
# --hardware on the kernel's Soft-RoCE and Soft-iWARP, with Debian's own libibverbs, providers and librdmacm.
# shellcheck source=guests.sh
. "$(dirname "$0")/guests.sh"
# shellcheck source=cases.sh
. "$(dirname "$0")/cases.sh"

sv_address=10.77.0.2

cm_listens() {
	! sv_has_ended server || sv_fail "the server ended before it listened"
	[[ $(rdma resource show cm_id) =~ LISTEN.*:$1 ]]
}

# rping_pair DEVICE PORT
rping_pair() {
	echo "${SECONDS}s: rping on $1"
	sv_start server "${sv_server[@]}" rping -s -a $sv_address -p "$2" -C 10 -V
	sv_wait_for cm_listens "$2"
	sv_run client softverbs run --hardware --trace -- rping -c -a $sv_address -p "$2" -C 10 -V
	sv_finish server
	sv_expect client "ibv_alloc_pd: ok, on the context of $1"
	sv_expect client 'rdma_connect: ok'
	sv_expect client 'RDMA_CM_EVENT_ESTABLISHED with status 0'
	sv_refute client 'failed with|data mismatch'
	sv_refute server '^softverbs: |data mismatch'
}

run_programs() {
	local command
	sv_server=(softverbs run --hardware --expect-traffic --)
	sv_client=("${sv_server[@]}")
	diff <(ibv_devinfo -v) <(softverbs run --hardware -- ibv_devinfo -v 2>&1) || sv_fail "ibv_devinfo differs"
	for command in 'ibv_rc_pingpong -g 1 -c' 'ibv_rc_pingpong -g 1 -c -N -e' 'ibv_srq_pingpong -g 1 -q 2' \
		'ibv_ud_pingpong -g 1 -s 500' ib_{send,write,read}_bw\ -x\ 1\ -F\ -s\ 4096; do
		# The target of a WRITE or READ polls nothing.
		[[ $command != ib_* ]] || sv_server=(softverbs run --hardware --)
		# shellcheck disable=SC2086 # its words
		sv_pair $command -d rxe0 -n 10
		sv_refute server '^softverbs: '
		sv_refute client '^softverbs: '
	done

	softverbs profile rxe0 >"$shared/rxe0.profile"
	softverbs profile siw0 >"$shared/siw0.profile"
	[[ $(softverbs doctor 2>&1 || true) == *'rxe0 is hidden'*'--hardware'* ]] || sv_fail "doctor does not mention rxe0"

	# rdma_cm picks either device for the address, so each gets it alone.
	rdma link delete rxe0
	rping_pair siw0 7001
	rdma link delete siw0
	rdma link add rxe0 type rxe netdev eth0
	rping_pair rxe0 7002
	sv_start client softverbs run --hardware --fault rdma_resolve_addr=ETIMEDOUT@1 -- rping -c -a $sv_address
	sv_finish client 255
	sv_expect client 'rdma_resolve_addr: Connection timed out'
}

run_cases() {
	check_front rxe0
	sv_run said prlimit --memlock=1048576 setpriv --bounding-set=-ipc_lock softverbs run --hardware -- \
		"$subject" rxe0 over_memlock
	said 'the memlock limit \(ulimit -l\) is 1048576 bytes'
}

# pyverbs NAME [PREFIX]...
pyverbs() {
	"${@:2}" tools/pyverbs-suite --dev rxe0 --gid 1 --netdev eth0 2>"$shared/$1.err" | cut -f 1,2 >"$shared/$1.tsv" || true
}

pyverbs_alone() {
	pyverbs alone
}

pyverbs_behind_the_front() {
	pyverbs front softverbs run --hardware --expect-traffic --
}

if (($#)); then
	"$1"
	exit
fi

sv_need qemu-system-x86_64 busybox ibv_rc_pingpong ib_write_bw rping
"$guest" --siw --prepare
pack_for_guests
sv_start programs in_guest run_programs --siw
sv_start cases in_guest run_cases
sv_finish cases
sv_start front in_guest pyverbs_behind_the_front
sv_finish programs
sv_run alone in_guest pyverbs_alone
sv_finish front
cat cases.log programs.log

tail -n 1 front.tsv
(($(grep -c 'pass$' alone.tsv) > 80)) || sv_fail "pyverbs hardly ran: $(tail -n 20 alone.err)"
diff alone.tsv front.tsv || sv_fail "pyverbs gives other results under --hardware: $(tail -n 60 front.err)"
grep -q '^softverbs: .* failed with ' front.err || sv_fail "none of pyverbs' mistakes was explained"

# At home, the written profile gives the real device's figures.
for name in rxe0 siw0; do
	softverbs run --profile ./$name.profile -- ibv_devinfo -v >$name.log
	sv_expect $name "max_cqe:\s+$(sed -n 's/^max_cqe = //p' $name.profile)$"
done
sv_expect rxe0 'max_cqe:\s+32767$'
