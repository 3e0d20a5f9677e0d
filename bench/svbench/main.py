"""The benchmark's command line."""

import argparse
import os
import platform
import shutil
import sys
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from . import chart, table
from .machine import Failed, Machine
from .probes import ucx_version
from .rows import HEADLINES, NEWEST_UCX, Row, against, guest_rows, host_rows
from .sampling import Result, Sampler

ROOT = Path(__file__).resolve().parents[2]
GUEST_ADDRESS = "10.77.0.2"
PACKAGES = {"ib_send_lat": "perftest", "mpirun": "openmpi-bin", "iperf3": "iperf3", "gnuplot": "gnuplot-nox"}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parser() -> argparse.ArgumentParser:
    new = argparse.ArgumentParser(
        prog="bench/run",
        allow_abbrev=False,
        description="Measure softverbs beside this machine's limits and its peers, and print a Markdown table.",
        epilog="The exit status is 1 if a figure could not be measured. A missed target only shows in the table.",
    )
    new.add_argument("rows", nargs="*", metavar="ROW", help="a row's name, a pattern such as 'map-*', or 'chart'")
    new.add_argument("--list", action="store_true", help="list the rows and their targets")
    new.add_argument("--samples", type=positive, default=5, metavar="N", help="samples in a row's median (default 5)")
    new.add_argument("--quick", action="store_true", help="one sample, kept whatever happens: for tuning")
    new.add_argument("--effort", type=positive, default=100, metavar="PERCENT", help="scale every iteration count")
    new.add_argument("--build", type=Path, default=ROOT / "build", metavar="DIR", help="the build to measure")
    new.add_argument("--against", type=Path, metavar="DIR", help="measure each row beside the same on that build")
    new.add_argument(
        "--ucx",
        "--new-ucx",
        type=Path,
        metavar="PREFIX",
        help="the UCX to compare with (default: BUILD/ucx if it exists, or else the system's)",
    )
    new.add_argument("--rxe", action="store_true", help="compare with the kernel's rxe and siw in an emulated guest")
    new.add_argument("--in-guest", action="store_true", help=argparse.SUPPRESS)
    return new


def enter_guest() -> None:
    arguments = ["--in-guest" if word == "--rxe" else word for word in sys.argv[1:]]
    guest = str(ROOT / "tools/rxe-guest")
    options = ["--siw", "--smp", "2", "--mem", "2048", "--addr", f"{GUEST_ADDRESS}/24"]
    os.execv(guest, [guest, *options, "--", sys.executable, "-B", str(ROOT / "bench/run"), *arguments])


def find_ucx(options: argparse.Namespace) -> Path:
    program = Path(options.ucx or options.build / "ucx").resolve() / "bin/ucx_perftest"
    return program if options.ucx or program.exists() else Path(shutil.which("ucx_perftest") or program)


def all_rows(options: argparse.Namespace) -> list[Row]:
    rows = guest_rows(GUEST_ADDRESS) if options.in_guest or options.rxe else host_rows()
    return [against(row, options.against.resolve()) for row in rows] if options.against else rows


def select(names: list[str], patterns: list[str]) -> set[str]:
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in names):
            raise Failed(f"no row is called {pattern}; --list names them")
    return {name for name in names if any(fnmatch(name, pattern) for pattern in patterns or ["*"])}


def check_machine(machine: Machine, other_build: Path | None) -> None:
    missing = [package for program, package in PACKAGES.items() if not shutil.which(program)]
    if missing:
        raise Failed(f"missing packages; run: apt-get install {' '.join(missing)}")
    if not (machine.build / "bench/limits").exists():
        raise Failed(f"{machine.build} has no benchmark programs; run make first")
    if not machine.ucx.exists():
        raise Failed(f"there is no {machine.ucx}; run bench/install-ucx {machine.ucx.parents[1]}")
    if other_build and not (other_build / "bin/softverbs").exists():
        raise Failed(f"{other_build} is not a build of softverbs: it has no bin/softverbs")
    if other_build and other_build.resolve() == machine.build:
        raise Failed(f"{other_build} is the build that is measured; --against needs another")
    if len(machine.cpus) < 2:
        raise Failed("two CPUs are needed")


def describe_machine(machine: Machine, in_guest: bool) -> str:
    models = (line.split(":")[1].strip() for line in Path("/proc/cpuinfo").read_text().splitlines() if "model name" in line)
    facts = f"{next(models, platform.machine())}, {os.cpu_count()} CPUs, Linux {platform.release().split('-')[0]}"
    if in_guest:
        return f"Emulated guest, in which only ratios mean anything: {facts}."
    version = ucx_version(machine)
    text = f"{facts}, UCX {version[0]}.{version[1]}."
    if version < NEWEST_UCX:
        text += (
            f"\n\n**The targets are set against UCX {NEWEST_UCX[0]}.{NEWEST_UCX[1]}, and this one is older, so rows beside"
            " UCX prove nothing about them.** `make bench` installs the newest where micromamba is present."
        )
    return text


def report_headlines(sampler: Sampler, rows: list[Row]) -> None:
    """The full table reuses these samples, and reports a row that could not be measured."""
    results = []
    for row in sorted((row for row in rows if row.name in HEADLINES), key=lambda row: list(HEADLINES).index(row.name)):
        with suppress(Failed):
            results.append(Result(row, sampler.samples(row.probes)))
    print(table.short_table(results) + "\n", flush=True)


def report(sampler: Sampler, rows: list[Row]) -> bool:
    """Prints each row as soon as it is measured. False if one could not be."""
    results = []
    print(table.heading(), flush=True)
    for row in rows:
        try:
            results.append(Result(row, sampler.samples(row.probes)))
            print(table.result_line(results[-1]), flush=True)
        except Failed as failure:
            print(table.failure_line(row), flush=True)
            print(f"bench/run: {row.name}: {failure}", file=sys.stderr)
    targets = sum(row.target is not None for row in rows)
    met = sum(result.row.target is not None and not result.missed for result in results)
    print(f"\nTargets met: {met} of {targets}. Samples in each median: {sampler.count}.")
    if sampler.cache_lines:
        low, high = min(sampler.cache_lines), max(sampler.cache_lines)
        print(f"`cacheline_floor` ranged from {low:.0f} to {high:.0f} ns. Samples discarded: {sampler.discarded}.")
    return len(results) == len(rows)


def run(machine: Machine, options: argparse.Namespace) -> bool:
    rows = all_rows(options)
    if options.list:
        for row in rows:
            print(f"{row.name:20} {row.subject.label:76} {table.target_words(row)}".rstrip())
        return True
    chosen = select([row.name for row in rows] + ([] if options.in_guest or options.against else ["chart"]), options.rows)
    check_machine(machine, options.against)
    watch = not options.quick and not options.in_guest
    measured = True
    if chosen != {"chart"}:
        print(describe_machine(machine, options.in_guest) + "\n", flush=True)
        sampler = Sampler(machine, 1 if options.quick else options.samples, watch)
        if HEADLINES.keys() <= chosen and not options.against:
            report_headlines(sampler, rows)
        measured = report(sampler, [row for row in rows if row.name in chosen])
    if "chart" in chosen:
        output = machine.build / "performance.svg"
        chart.draw(Sampler(machine, options.samples if options.rows and watch else 1, watch), output)
        print(f"The chart is in {os.path.relpath(output)}.")
    return measured


def main() -> int:
    options = parser().parse_args()
    if options.rxe and not options.list:
        enter_guest()
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    try:
        patience = 120 if options.in_guest else 30
        with Machine(options.build.resolve(), find_ucx(options), options.effort / 100, patience) as machine:
            status = 0 if run(machine, options) else 1
        return status
    except Failed as failure:
        print(f"bench/run: {failure}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
