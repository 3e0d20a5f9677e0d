#!/usr/bin/python3
"""The layers of src/: who includes and calls whom, who names the process's global, and which folders are pure."""

import re
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

DEVICE = "base packet congestion core queue os link diag device"
DATAPATH = f"{DEVICE} engine link/shm link/roce xrc datapath"
PROCESS = f"{DATAPATH} cm mcast flow raw import dmabuf cma chaos strict inject live sysfs quirks process"
# A folder may include itself, and these folders or files.
MAY_INCLUDE = {
    "base": "",
    "packet": "base",
    "congestion": "base",
    "core": "base congestion",
    "queue": "base congestion core",
    "engine": "base packet congestion core queue",
    "chaos": "base packet core queue engine",
    "cm": "base packet",
    "flow": "base",
    "os": "base",
    "diag": "base packet core queue os",
    "link": "base os",
    "link/shm": "base packet os link",
    "device": DEVICE,
    "link/roce": DEVICE,
    "sysfs": DEVICE,
    "quirks": DEVICE,
    "xrc": f"{DEVICE} engine link/shm",
    "datapath": DATAPATH,
    "mcast": DATAPATH,
    "raw": f"{DATAPATH} flow",
    "import": DATAPATH,
    "dmabuf": "base core queue os",
    "cma": f"{DATAPATH} cm",
    "strict": DATAPATH,
    "inject": f"{DATAPATH} chaos strict",
    "live": f"{DATAPATH} inject",
    "process": PROCESS,
    "verbs": "base core queue engine os diag device xrc datapath mcast raw import dmabuf chaos strict inject quirks process",
    "rdmacm": "base os process/private.h",
    "mlx5": "base os verbs/vendor.h verbs/stubs.h",
    "rsocket": "base os",
    "shim": "base os/executable.h",
    "cli": "base os diag link packet/envelope.h chaos/behaviours.h hardware/system.h",
    "hooks": "base",
    "hardware": "base core queue os diag",
    "hardware/rdmacm": "hardware/system.h",
    "hardware/probe": "base diag hardware/limits.h",
    "selftest": "",
}
OWN_THE_GLOBAL = ["process", "verbs"]
PURE = ["base", "packet", "congestion", "core", "queue", "engine", "chaos", "cm", "flow"]
PURE_MAY_CALL = re.compile(
    r"(__)?(mem\w+|str(n?len|n?cmp|r?chr|c?spn|str)|v?snprintf|bcmp|inet_ntop|qsort|bsearch)(_chk)?"
    r"|malloc|calloc|realloc|free|aligned_alloc|posix_memalign"
    r"|pthread_(mutex|spin)\w+|libdeflate_crc32"
    r"|__assert_fail|__stack_chk_fail|__popcountdi2|__cpu_(model|features2)|__aarch64_\w+|_GLOBAL_OFFSET_TABLE_"
)


def sources(src):
    for path in sorted(src.rglob("*.[ch]")):
        yield str(path.parent.relative_to(src)), path


def wrong_includes(src):
    for folder, path in sources(src):
        allowed = [folder, *MAY_INCLUDE[folder].split()]
        for header in re.findall(r'^#\s*include "(.*\.h)"', path.read_text(), re.M):
            if header not in allowed and str(Path(header).parent) not in allowed:
                yield f"{folder}/{path.name} includes {header}"


def uses_of_the_global(src):
    users = [(folder, path) for folder, path in sources(src) if re.search(r"\bsv_rt\b", path.read_text())]
    assert users, "the global has another name now"
    return (f"{folder}/{path.name} names sv_rt" for folder, path in users if folder not in OWN_THE_GLOBAL)


def symbols(files):
    """Yields the name, section and scope of each symbol in the machine code, whether or not it has LTO data."""
    table = subprocess.run(["objdump", "-t", *files], capture_output=True, text=True, check=True).stdout
    for flags, section, name in re.findall(r"^[0-9a-f]+ (.{7}) (\S+)\t[0-9a-f]+ (?:\.hidden )?(\S+)$", table, re.M):
        if "d" not in flags:
            yield name, section, flags[0] == "g"


def symbol_tables(src, build):
    """Those of the folders that libibverbs is made of. An object whose source is gone does not count."""
    objects = {}
    for path in (build / "src/CMakeFiles").glob("*.dir/**/*.c.o"):
        source = Path(str(path).split(".dir/", 1)[1]).with_suffix("")
        if (src / source).exists() and str(source.parent) in [*PROCESS.split(), "verbs"]:
            objects.setdefault(str(source.parent), []).append(path)
    return {folder: set(symbols(files)) for folder, files in objects.items()}


def call_cycles(tables):
    home = {name: folder for folder, table in tables.items() for name, _, is_global in table if is_global}
    assert home["sv_engine_input"] == "engine", "the symbol tables were not understood"
    calls = {
        folder: {home[name]: name for name, section, _ in table if section == "*UND*" and home.get(name, folder) != folder}
        for folder, table in tables.items()
    }
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as error:
        cycle = error.args[1]
        yield "a call cycle: " + ", ".join(f"{a}/ calls {calls[a][b]} in {b}/" for b, a in zip(cycle, cycle[1:]))


def impurities(tables):
    defined = {name for folder in PURE for name, section, _ in tables[folder] if section != "*UND*"}
    for folder in PURE:
        for name, section, _ in sorted(tables[folder]):
            if section == "*UND*" and name not in defined and not PURE_MAY_CALL.fullmatch(name):
                yield f"{folder}/ calls {name}"
            if re.match(r"\.t?(bss|data)(?!\.rel\.ro)", section):
                yield f"{folder}/ has the mutable global {name}"


def main():
    source, build = map(Path, sys.argv[1:])
    src = source / "src"
    tables = symbol_tables(src, build)
    problems = [*wrong_includes(src), *uses_of_the_global(src), *call_cycles(tables), *impurities(tables)]
    print("\n".join(problems))
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
