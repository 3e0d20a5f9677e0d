"""Latency and bandwidth against message size, drawn by gnuplot."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .probes import Perftest, Probe, Ucx
from .rows import KIB, MAPPED, MIB
from .sampling import Sampler

SIZES = {8: "8", 128: "128", 2 * KIB: "2K", 16 * KIB: "16K", 128 * KIB: "128K", MIB: "1M"}


@dataclass(frozen=True)
class Curve:
    title: str
    style: str
    probe: Callable[[str, int, int], Probe]  # from "lat" or "bw", the size and a count


CURVES = (
    Curve("softverbs SEND", "lc '#0072b2' pt 7", lambda kind, size, n: Perftest(f"send_{kind}", size, n)),
    Curve("UCX tag", "lc '#0072b2' pt 6 dt 2", lambda kind, size, n: Ucx(f"tag_{kind}", size, n)),
    Curve("softverbs WRITE", "lc '#d55e00' pt 5", lambda kind, size, n: Perftest(f"write_{kind}", size, n)),
    Curve(
        "softverbs WRITE, --map-memory",
        "lc '#009e73' pt 9",
        lambda kind, size, n: Perftest(f"write_{kind}", size, n, options=MAPPED),
    ),
    Curve("UCX put, its own memory", "lc '#009e73' pt 8 dt 2", lambda kind, size, n: Ucx(f"ucp_put_{kind}", size, n)),
)


def measure(sampler: Sampler, kind: str, metric: str, scale: float, most: int) -> list[str]:
    """A gnuplot data block: a line for each size, whose curves were measured back to back."""
    lines = [f"${kind} << END"]
    for size in SIZES:
        probes = tuple(curve.probe(kind, size, min(most, 600 * MIB // size)) for curve in CURVES)
        samples = sampler.samples(probes)
        values = (median(sample[probe][metric] for sample in samples) * scale for probe in probes)
        lines.append(" ".join(map(str, (size, *values))))
    return [*lines, "END"]


def panel(kind: str, title: str, key: str) -> list[str]:
    curves = (
        f"${kind} using 1:{column} with linespoints lw 2 ps 0.6 {curve.style} title '{curve.title}'"
        for column, curve in enumerate(CURVES, 2)
    )
    return [f"set title '{title}'", f"set key {key}", "plot " + ", ".join(curves)]


def draw(sampler: Sampler, output: Path) -> None:
    ticks = ", ".join(f"'{label}' {size}" for size, label in SIZES.items())
    quoted = str(output).replace("'", "''")
    script = [
        *measure(sampler, "lat", "median", 1e-3, 20_000),
        *measure(sampler, "bw", "bandwidth", 1, 300_000),
        "set terminal svg size 960,400 dynamic noenhanced font 'sans-serif,12' background 'white'",
        f"set output '{quoted}'",
        "set logscale xy",
        "set grid lc '#cccccc'",
        "set xlabel 'Message size (bytes)'",
        f"set xrange [{min(SIZES) / 2}:{max(SIZES) * 2}]",
        f"set xtics ({ticks})",
        "set multiplot layout 1,2",
        *panel("lat", "Latency, half a round trip (µs)", "top left Left reverse"),
        *panel("bw", "Bandwidth (GB/s)", "off"),
        "unset multiplot",
    ]
    path = sampler.machine.scratch / "chart.gnuplot"
    path.write_text("\n".join(script) + "\n", encoding="utf-8")
    sampler.machine.run(["gnuplot", str(path)])
