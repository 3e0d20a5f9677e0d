#!/bin/bash
# fio's rdma engine, which connects through rdma_cm and allows no RNR retry.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need fio

for verb in write read send; do
	# More sends than the server has receives would race with its reposting, as on hardware.
	[[ $verb == send ]] && blocks=4 || blocks=256
	job=(fio --name=job --ioengine=rdma --bs=64k --iodepth=4 --size=$((blocks * 64))k)
	port=$(sv_free_port)
	sv_start server "${sv_server[@]}" stdbuf -oL "${job[@]}" --port="$port" --rw=read
	sv_wait_for grep -q 'waiting for connection' server.log
	sv_run client "${sv_client[@]}" "${job[@]}" --port="$port" --hostname="$sv_address" --rw=write --verb=$verb
	sv_finish server
	sv_expect client 'err= 0'
	sv_expect client "issued rwts: total=0,$blocks,"
done
