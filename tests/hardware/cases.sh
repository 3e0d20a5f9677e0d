# shellcheck shell=bash
# What --hardware must do on any device: front.sh runs it on a stand-in, and in-rxe.sh on the kernel's Soft-RoCE.

subject=$SV_BUILD/tests/hardware/hardware_subject

# try STATUS OPTIONS SCENARIO...: the options are one word. The output is in said.log.
try() {
	local options
	read -ra options <<<"$2"
	echo "${SECONDS}s: $2 ${*:3}"
	sv_start said softverbs run --hardware "${options[@]}" -- "$subject" "$device" "${@:3}"
	sv_finish said "$1"
}

said() {
	local pattern
	for pattern; do
		sv_expect said "$pattern"
	done
}

said_times() {
	[[ $(grep -acE -- "$2" "$SV_TMP/said.log") == "$1" ]] || {
		sv_show said
		sv_fail "expected $1 times: $2"
	}
}

check_passing_through() {
	try 0 '--strict --expect-traffic' correct correct+extended correct+shared threads dereg_after_error \
		device_changes_buffer
	sv_refute said .
	try 0 '' inline_search owners
	said_times 6 '^front$'
	sv_refute said softverbs
	try 0 '--quiet --trace --fault ibv_reg_mr=ENOMEM@100' owners bad_lkey
	said_times 6 '^provider$'
	said "ibv_open_device: ok, made the context of $device" 'ibv_create_cq_ex: ok, on the context of .*, made CQ' \
		'ibv_modify_qp: ok, on QP [0-9]+, to IBV_QPS_RTR, dest_qp_num [0-9]+, with IBV_QP_STATE'
	said_times 4 'ibv_reg_mr: ok, on PD [0-9]+, made MR lkey'
	sv_refute said 'failed with'
	try 1 --expect-traffic idle
	said 'no traffic went through the device'
}

check_faults() {
	try 3 '--fault ibv_reg_mr=ENOMEM@1' idle
	said 'ibv_reg_mr failed with ENOMEM' 'call 1 was made to fail by --fault' 'Cannot allocate memory'
	try 0 '--quiet --fault ibv_reg_mr=ENOMEM@3,ibv_post_send=ENOMEM@1,ibv_wr_complete=ENOMEM@1' third_region_fails \
		first_post_fails first_post_fails+extended
}

check_refusals() {
	try 0 '' refused_calls by_dlopen
	said 'ibv_create_cq failed with EINVAL' 'cqe is [0-9]+; max_cqe is [0-9]+' \
		'IBV_QPT_RC, from IBV_QPS_RESET to IBV_QPS_INIT: attr_mask is missing IBV_QP_PORT$' \
		'access is IBV_ACCESS_REMOTE_WRITE, which needs IBV_ACCESS_LOCAL_WRITE too' \
		'are read-only, and access has IBV_ACCESS_LOCAL_WRITE' 'max_wr is [0-9]+; max_srq_wr is' \
		'port_num is 2; ports count from 1' 'grh.sgid_index is 20, which is not in use; the GID table has \[0\]' \
		'CQ .* is still held by QP [0-9]+, QP [0-9]+, 2 in all' 'cap.max_send_sge is [0-9]+; max_sge is' \
		'wr_id 7 is posted in IBV_QPS_RESET'
	said_times 2 'PD [0-9]+ is still held by QP'
	sv_refute said 'sees no reason'
	try 0 '' refused_posts unknown_reason
	said 'wr_id 7 has 4096 bytes with IBV_SEND_INLINE; max_inline_data is' 'wr_id 2 has num_sge 64; max_recv_sge is' \
		'wr_id 1 does not fit: [0-9]+ receives are posted' 'ibv_create_qp failed with'
	said_times 1 'softverbs sees no reason for it'
}

check_completions() {
	try 0 '' bad_lkey bad_lkey+extended past_the_end stale_lkey bad_receive bad_receive+shared bad_rkey
	said_times 4 'QP [0-9]+ \(dest_qp_num [0-9]+\): IBV_WR_RDMA_WRITE wr_id 7 failed with IBV_WC_LOC_(PROT|QP_OP)_ERR'
	said_times 2 'lkey 0xbad00 names no region'
	said_times 2 'receive wr_id 9 failed with IBV_WC_LOC_(PROT|QP_OP)_ERR'
	said_times 2 'the request starts 4096 bytes before it'
	said "covers 4096 bytes at 0x[0-9a-f]+ in PD [0-9]+ of $device; the request ends 54 bytes past it" \
		'it is stale: the region was deregistered' 'IBV_WR_RDMA_WRITE wr_id 7 failed with IBV_WC_REM_ACCESS_ERR' \
		'it is of 64 bytes at .*, for remote_addr 0x[0-9a-f]+ with rkey 0x' 'the peer is QP [0-9]+ at ' \
		'this end cannot see the cause'
}

check_strict() {
	try 1 --strict changed_buffer changed_buffer+extended early_dereg early_dereg+shared destroyed_twice used_in_child \
		small_cq
	said_times 2 'the buffer of IBV_WR_RDMA_WRITE wr_id 7 was changed before its completion was polled'
	said_times 2 'the buffer of receive wr_id 9 is still posted, and its region is deregistered by ibv_dereg_mr'
	said 'backtrace of ibv_wr_complete' 'ibv_dereg_mr uses MR .* after it was destroyed' '#0 destroyed_twice' \
		'ibv_query_qp uses QP [0-9]+ in a forked child' 'strict warning: CQ [0-9]+ has cqe'
	echo 'send-changed fun:changed_buffer' >suppressions
	try 0 '--strict --suppress suppressions' changed_buffer
	sv_refute said .
}

# check_front DEVICE
check_front() {
	device=$1
	check_passing_through
	check_faults
	check_refusals
	check_completions
	check_strict
}
