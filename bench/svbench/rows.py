"""What is measured, beside what, and the target for their ratio."""

from dataclasses import dataclass, replace

from .probes import Iperf, Limits, Perftest, Probe, Program, Tick, Ucx

KIB = 1024
MIB = 1024 * KIB
MAPPED = ("--map-memory",)
ROCE = ("--roce",)


@dataclass(frozen=True)
class Figure:
    probe: Probe
    metric: str
    label: str = ""


@dataclass(frozen=True)
class Target:
    words: str
    bound: float

    def met_by(self, ratio: float) -> bool:
        return {"at most": ratio <= self.bound, "below": ratio < self.bound, "at least": ratio >= self.bound}[self.words]


@dataclass(frozen=True)
class Row:
    """With several references, the best one of each sample counts. Without any, the target is for the figure itself."""

    name: str
    unit: str
    subject: Figure
    references: tuple[Figure, ...]
    target: Target | None = None

    @property
    def probes(self) -> tuple[Probe, ...]:
        return tuple(dict.fromkeys(figure.probe for figure in (*self.references, self.subject)))


def at_most(bound: float) -> Target:
    return Target("at most", bound)


def at_least(bound: float) -> Target:
    return Target("at least", bound)


def limit(*names: str) -> Figure:
    return Figure(Limits(names), "value", " + ".join(f"`{name}`" for name in names))


def ucx(test: str, size: int, count: int, metric: str) -> Figure:
    return Figure(Ucx(test, size, count), metric, f"UCX `{test}`")


def latency(name: str, label: str, probe: Probe, beside: Figure, target: Target | None = None) -> Row:
    return Row(name, "ns", Figure(probe, "median", label), (beside,), target)


def rate(name: str, label: str, probe: Probe, beside: Figure, target: Target | None = None) -> Row:
    return Row(name, "/s", Figure(probe, "rate", label), (beside,), target)


def bandwidth(name: str, label: str, probe: Probe, beside: Figure, target: Target | None = None) -> Row:
    return Row(name, "GB/s", Figure(probe, "bandwidth", label), (beside,), target)


TAG_LAT = ucx("tag_lat", 8, 200_000, "median")
TAG_RATE = ucx("tag_bw", 8, 1_000_000, "rate")
LINE = limit("cacheline_half_rtt")
SYSTEM_CALL = limit("cma_write_8b", "cacheline_half_rtt")
SEND_LAT = Perftest("send_lat", 8, 100_000)
WRITE_LAT = Perftest("write_lat", 8, 50_000)
READ_LAT = Perftest("read_lat", 8, 50_000)
ATOMIC_LAT = Perftest("atomic_lat", 8, 10_000)


def perftest_rows() -> list[Row]:
    tag_64k = ucx("tag_bw", 64 * KIB, 15_000, "bandwidth")
    cma_1m = limit("cma_write_1m")
    wake = limit("eventfd_half_rtt")
    events = Perftest("send_lat", 8, 10_000, flags=("-e",))
    return [
        latency("send-lat", "SEND latency, 8 B", SEND_LAT, TAG_LAT, at_most(1.0)),
        rate("send-rate", "SEND rate, 8 B", Perftest("send_bw", 8, 1_000_000), TAG_RATE, at_least(1.0)),
        rate("write-rate", "WRITE rate, 8 B", Perftest("write_bw", 8, 1_000_000), TAG_RATE, at_least(1.0)),
        bandwidth("send-bw", "SEND bandwidth, 64 KiB", Perftest("send_bw", 64 * KIB, 15_000), tag_64k, at_least(1.0)),
        latency("write-lat", "WRITE latency, 8 B", WRITE_LAT, SYSTEM_CALL, at_most(1.25)),
        latency("read-lat", "READ latency, 8 B", READ_LAT, SYSTEM_CALL, at_most(1.25)),
        bandwidth("write-bw", "WRITE bandwidth, 1 MiB", Perftest("write_bw", MIB, 1000), cma_1m, at_least(0.9)),
        bandwidth("read-bw", "READ bandwidth, 1 MiB", Perftest("read_bw", MIB, 1000), cma_1m, at_least(0.9)),
        latency("event-lat", "SEND latency with events, 8 B", events, wake, at_most(1.5)),
        latency("atomic-lat", "Fetch-and-add latency", ATOMIC_LAT, SYSTEM_CALL),
        rate("atomic-rate", "Fetch-and-add rate", Perftest("atomic_bw", 8, 200_000), TAG_RATE),
    ]


def mapped_rows() -> list[Row]:
    write, read, atomic = (replace(probe, options=MAPPED) for probe in (WRITE_LAT, READ_LAT, ATOMIC_LAT))
    stream = Perftest("write_bw", 64 * KIB, 60_000, options=MAPPED)
    return [
        latency("map-write-lat", "`--map-memory` WRITE latency, 8 B", write, LINE, at_most(1.5)),
        bandwidth("map-write-bw", "`--map-memory` WRITE bandwidth, 64 KiB", stream, limit("memcpy_64k"), at_least(0.85)),
        latency("map-read-lat", "`--map-memory` READ latency, 8 B", read, LINE),
        latency("map-atomic-lat", "`--map-memory` fetch-and-add latency", atomic, LINE),
    ]


def roce_rows() -> list[Row]:
    tcp = Figure(Iperf(1000), "bandwidth", "iperf3 TCP on that veth")
    stream = Perftest("write_bw", MIB, 1000, options=ROCE)
    send = Perftest("send_lat", 8, 15_000, options=ROCE)
    return [
        bandwidth("roce-write-bw", "`--roce` WRITE bandwidth, 1 MiB, veth at MTU 9000", stream, tcp, at_least(0.8)),
        latency("roce-send-lat", "`--roce` SEND latency, 8 B", send, limit("tcp_half_rtt"), at_most(1.5)),
    ]


def one_core_rows() -> list[Row]:
    tick = Figure(Tick(), "value", "the scheduler's tick")
    return [
        Row(
            f"one-core-{name}",
            "ns",
            Figure(Perftest(f"{name}_lat", 8, 2000, one_core=True), "p99", f"{label} on one core, 99th percentile"),
            (tick,),
            at_most(0.25),
        )
        for name, label in (("send", "SEND"), ("read", "READ"), ("atomic", "Fetch-and-add"))
    ]


def feature_rows() -> list[Row]:
    def pingpong(mode: str, others: int = 0) -> Program:
        return Program("pingpong", (mode,), 200_000, (str(others),))

    def polling(name: str, batch: int, classic_batch: int, target: Target | None) -> Row:
        probe = Program("polling", (), 400)
        words = {1: "one at a time", 16: "in batches of 16"}
        subject = Figure(probe, f"extended_{batch}", f"Extended polling {words[batch]}, per completion")
        beside = Figure(probe, f"classic_{classic_batch}", f"`ibv_poll_cq` {words[classic_batch]}")
        return Row(name, "ns", subject, (beside,), target)

    plain = Figure(pingpong("rc"), "median", "RC SEND")
    tagged = Figure(pingpong("tag"), "median", "no other tags")
    tcp = Figure(Program("connect", ("tcp",), 2000), "rate", "TCP on loopback")
    return [
        latency("tag-lat", "Tagged latency, 8 B", pingpong("tag"), plain, at_most(1.2)),
        latency("tag-ucx", "Tagged latency, 8 B", pingpong("tag"), TAG_LAT),
        latency("tag-depth", "Tagged latency behind 10,000 tags", pingpong("tag", 10_000), tagged, at_most(1.2)),
        latency("xrc-lat", "XRC latency, 8 B", pingpong("xrc"), plain, at_most(1.2)),
        polling("poll-next", 16, 1, Target("below", 1.0)),
        polling("poll-1", 1, 1, Target("below", 1.0)),
        polling("poll-16", 16, 16, None),
        rate("connect-rate", "rdma_cm connections", Program("connect", ("rdma",), 2000), tcp, at_least(0.25)),
        latency("scale-idle", "SEND latency beside 10,000 idle QPs", pingpong("rc", 10_000), plain, at_most(1.1)),
    ]


def scale_rows() -> list[Row]:
    rows = []
    for kind, noun, count in (("mrs", "MRs", 1_000_000), ("qps", "connected QPs", 60_000)):
        many, few = Program("scale", (kind,), count), Program("scale", (kind,), count // 10)
        for metric, words, unit in (("time", "Set-up time", "ns"), ("memory", "Memory", "B")):
            subject = Figure(many, metric, f"{words} of {count:,} {noun}")
            beside = Figure(few, metric, f"{count // 10:,} of them")
            rows.append(Row(f"scale-{kind}-{metric}", unit, subject, (beside,), at_most(12)))
    size = Figure(many, "memory_each", "An idle QP with queues of one entry")
    return [*rows, Row("scale-qp-size", "B", size, (), at_most(4096))]


def host_rows() -> list[Row]:
    return perftest_rows() + mapped_rows() + roce_rows() + one_core_rows() + feature_rows() + scale_rows()


def with_other_ucx(rows: list[Row], program: str, version: str) -> list[Row]:
    """After each row that has a target against UCX, the same row against another UCX, without a target."""
    extended = []
    for row in rows:
        extended.append(row)
        for figure in row.references:
            if row.target and isinstance(figure.probe, Ucx):
                label = figure.label.replace("UCX", f"UCX {version}")
                other = Figure(replace(figure.probe, program=program), figure.metric, label)
                extended.append(Row(f"{row.name}-new-ucx", row.unit, row.subject, (other,)))
    return extended


def guest_rows(address: str) -> list[Row]:
    """All three devices connect through rdma_cm, which siw needs."""

    def row(name: str, label: str, unit: str, metric: str, test: str, size: int, count: int) -> Row:
        probe = Perftest(test, size, count, flags=("-R",), address=address)
        kernel = tuple(Figure(replace(probe, kernel_device=f"{kind}0"), metric, kind) for kind in ("rxe", "siw"))
        target = at_most(1 / 3) if unit == "ns" else at_least(3)
        return Row(name, unit, Figure(probe, metric, label), kernel, target)

    return [
        row("guest-lat", "SEND latency, 8 B (emulated)", "ns", "median", "send_lat", 8, 2000),
        row("guest-rate", "WRITE rate, 8 B (emulated)", "/s", "rate", "write_bw", 8, 20_000),
        row("guest-bw", "WRITE bandwidth, 1 MiB (emulated)", "GB/s", "bandwidth", "write_bw", MIB, 100),
    ]
