#!/bin/bash
# fio's rdma engine, which connects through rdma_cm and allows no RNR retry.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need fio

job=(fio --name=job --ioengine=rdma --bs=64k --size=16m --iodepth=4)
for verb in write read send; do
	port=$(sv_free_port)
	sv_start server "${sv_server[@]}" stdbuf -oL "${job[@]}" --port="$port" --rw=read
	sv_wait_for grep -q 'waiting for connection' server.log
	sv_run client "${sv_client[@]}" "${job[@]}" --port="$port" --hostname="$sv_address" --rw=write --verb=$verb
	sv_finish server
	sv_expect client 'err= 0'
	sv_expect client 'io=16.0MiB'
done
