#!/usr/bin/python3
"""Each folder of src/ includes only what it may, and the pure ones do no I/O and keep no mutable globals."""

import re
import subprocess
import sys
from pathlib import Path

BELOW_RUNTIME = "base packet core engine cm os link diag"
# A folder may include itself, and these folders or files.
MAY_INCLUDE = {
    "base": "",
    "packet": "base",
    "core": "base",
    "engine": "base packet core",
    "cm": "base packet",
    "os": "base",
    "link": "base packet os",
    "diag": "base packet core os",
    "runtime": BELOW_RUNTIME,
    "verbs": "base core engine os diag runtime",
    "rdmacm": "base os runtime/private.h",
    "rsocket": "base os",
    "shim": "base",
    "cli": "base os diag link/fabric.h link/public.h packet/envelope.h",
    "selftest": "",
}
PURE = ["base", "packet", "core", "engine", "cm"]
PURE_MAY_CALL = re.compile(
    r"(__)?(mem\w+|str(n?len|n?cmp|r?chr|c?spn|str)|v?snprintf|bcmp|inet_ntop|qsort|bsearch)(_chk)?"
    r"|malloc|calloc|realloc|free|aligned_alloc|posix_memalign"
    r"|pthread_(mutex|spin)\w+|libdeflate_crc32"
    r"|__assert_fail|__stack_chk_fail|__popcountdi2|__cpu_(model|features2)|__aarch64_\w+|_GLOBAL_OFFSET_TABLE_"
)


def wrong_includes(src):
    for path in sorted(src.glob("*/*.[ch]")):
        folder = path.parent.name
        allowed = [folder, *MAY_INCLUDE[folder].split()]
        for header in re.findall(r'^#\s*include "(.*)"', path.read_text(), re.M):
            if header not in allowed and header.split("/")[0] not in allowed:
                yield f"{folder}/{path.name} includes {header}"


def symbols(library):
    """Yields the name and section of each symbol in the library's machine code, whether or not it has LTO data."""
    table = subprocess.run(["objdump", "-t", library], capture_output=True, text=True, check=True).stdout
    for flags, section, name in re.findall(r"^[0-9a-f]+ (.{7}) (\S+)\t[0-9a-f]+ (?:\.hidden )?(\S+)$", table, re.M):
        if "d" not in flags:
            yield name, section


def impurities(build):
    tables = {folder: set(symbols(build / "src" / f"libsv_{folder}.a")) for folder in PURE}
    defined = {name for table in tables.values() for name, section in table if section != "*UND*"}
    assert "sv_settings_read" in defined, "the symbol tables were not understood"
    for folder, table in tables.items():
        for name, section in sorted(table):
            if section == "*UND*" and name not in defined and not PURE_MAY_CALL.fullmatch(name):
                yield f"{folder}/ calls {name}"
            if re.match(r"\.(bss|data)(?!\.rel\.ro)", section):
                yield f"{folder}/ has the mutable global {name}"


def main():
    source, build = map(Path, sys.argv[1:])
    problems = [*wrong_includes(source / "src"), *impurities(build)]
    print("\n".join(problems))
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
