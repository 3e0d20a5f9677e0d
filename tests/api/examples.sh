#!/bin/bash
# The programs of examples/ say what they are meant to.
# shellcheck source=../support/lib.sh
. "$(dirname "$0")/../support/lib.sh"

for name in extended_polling stale_key tag_matching xrc; do
	sv_run $name softverbs run -- "$SV_BUILD/examples/$name"
	sv_refute $name '^softverbs: '
done

sv_expect extended_polling '^wr_id 7 completed at tick [1-9]'
sv_expect xrc "^receiver 0 got 'hello, 0'"
sv_expect xrc "^receiver 1 got 'hello, 1'"
diff - tag_matching.log <<-EOF
	the device matched tag 1
	  eager: straight into the tagged buffer
	software matched tag 2
	  unexpected: copied from an untagged buffer
	the device matched tag 3
	  rendezvous: read by the device
EOF

sv_expect stale_key "^received 'new'"
sv_start caught softverbs run --strict -- "$SV_BUILD/examples/stale_key"
sv_finish caught 1
sv_expect caught 'wr_id 1 uses memory that was unmapped after it was registered'
sv_expect caught 'to suppress it: stale-region fun:main'
