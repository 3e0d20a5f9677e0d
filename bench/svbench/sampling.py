"""Takes samples of a row, and drops those across which the machine changed."""

from dataclasses import dataclass
from statistics import median

from .machine import Failed, Machine
from .probes import Figures, Limits, Probe
from .rows import Figure, Row

Sample = dict[Probe, Figures]

# A hypervisor that moves a virtual CPU changes the cache-line figure severalfold; noise changes it far less.
STEADY_WITHIN = 1.3
ATTEMPTS_PER_SAMPLE = 3
SPARE_ATTEMPTS = 20


class CacheLine:
    """What passing a cache line cost around a sample. It tells which state the machine was in."""

    def run(self, machine: Machine) -> Figures:
        return Limits(("cacheline_floor",)).run(machine)


CACHE_LINE = CacheLine()


class Sampler:
    """Rows that need the same programs share their samples."""

    def __init__(self, machine: Machine, count: int, watch_cache_line: bool) -> None:
        self.machine = machine
        self.count = count
        self.watch_cache_line = watch_cache_line
        self.cache_lines: list[float] = []
        self.discarded = 0
        self._taken: dict[tuple[Probe, ...], list[Sample]] = {}

    def _read_cache_line(self) -> float:
        self.cache_lines.append(CACHE_LINE.run(self.machine)["value"])
        return self.cache_lines[-1]

    def _take_one(self, probes: tuple[Probe, ...], reverse: bool) -> Sample | None:
        if self.watch_cache_line and not self.cache_lines:
            self._read_cache_line()
        sample = {probe: probe.run(self.machine) for probe in (probes[::-1] if reverse else probes)}
        if not self.watch_cache_line:
            return sample
        low, high = sorted((self.cache_lines[-1], self._read_cache_line()))
        sample[CACHE_LINE] = {"value": (low + high) / 2}
        return sample if high <= low * STEADY_WITHIN else None

    def _take(self, probes: tuple[Probe, ...]) -> list[Sample]:
        samples: list[Sample] = []
        for attempt in range(ATTEMPTS_PER_SAMPLE * self.count + SPARE_ATTEMPTS):
            sample = self._take_one(probes, reverse=attempt % 2 == 1)
            if sample is None:
                self.discarded += 1
                continue
            samples.append(sample)
            if len(samples) == self.count:
                return samples
        raise Failed(f"the cache-line figure held still across only {len(samples)} samples; is the machine busy?")

    def samples(self, probes: tuple[Probe, ...]) -> list[Sample]:
        if probes not in self._taken:
            self._taken[probes] = self._take(probes)
        return self._taken[probes]


@dataclass(frozen=True)
class Result:
    row: Row
    samples: list[Sample]

    def value(self, figure: Figure) -> float:
        return median(sample[figure.probe][figure.metric] for sample in self.samples)

    @property
    def p99(self) -> float | None:
        subject = self.row.subject
        return self.value(Figure(subject.probe, "p99")) if subject.metric == "median" else None

    @property
    def cache_line(self) -> float | None:
        return self.value(Figure(CACHE_LINE, "value")) if CACHE_LINE in self.samples[0] else None

    @property
    def ratios(self) -> list[float]:
        """One for each sample, in ascending order."""
        best = min if self.row.less_is_better else max
        ratios = []
        for sample in self.samples:
            beside = best((sample[figure.probe][figure.metric] for figure in self.row.references), default=1.0)
            ratios.append(sample[self.row.subject.probe][self.row.subject.metric] / beside if beside else float("inf"))
        return sorted(ratios)

    @property
    def missed(self) -> bool:
        return self.row.target is not None and not self.row.target.met_by(median(self.ratios))
