#!/bin/bash
# libfabric's verbs provider with each kind of endpoint, checking the data.
# shellcheck source=stacks.sh
. "$(dirname "$0")/stacks.sh"
sv_need fi_pingpong fi_info

sv_run info softverbs run -- fi_info -p verbs
sv_expect info 'domain: softverbs0'
expect_no_explanation info

for endpoint in msg rdm dgram; do
	echo "fi_pingpong -e $endpoint"
	port=$(sv_free_port)
	sv_start server "${sv_server[@]}" fi_pingpong -p verbs -c -e $endpoint -I 20 -B "$port"
	sv_wait_listener server "$port"
	sv_run client "${sv_client[@]}" fi_pingpong -p verbs -c -e $endpoint -I 20 -P "$port" "$sv_address"
	sv_finish server
	sv_expect client '^1k +20 +=20 '
	expect_no_explanation server client
done
