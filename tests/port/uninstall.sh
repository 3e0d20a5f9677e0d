#!/bin/bash
# uninstall.sh BUILD: uninstalling takes away all that was installed, and nothing else.
set -euo pipefail
export BUILD=$1
prefix=$(mktemp -d "$BUILD/a prefix.XXXXXX")
trap 'rm -rf "$prefix"' EXIT

cmake --install "$BUILD" --prefix "$prefix" >/dev/null
"$prefix/bin/softverbs" --version
touch "$prefix"/{bin/other,share/softverbs/profiles/own.profile}
"$(dirname "$0")/../../tools/uninstall" "$prefix"
diff <(cd "$prefix" && find . ! -type d -o -name softverbs | sort) - <<-EOF
	./bin/other
	./share/softverbs
	./share/softverbs/profiles/own.profile
EOF
