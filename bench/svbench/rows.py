"""What is measured, beside what, and the target for their ratio."""

from dataclasses import dataclass, replace
from pathlib import Path

from .machine import Link
from .probes import Iperf, Limits, Mpi, OtherBuild, Perftest, Probe, Program, Streams, TcpStreams, Tick, Ucx

KIB = 1024
MIB = 1024 * KIB
MAPPED = ("--map-memory",)
ROCE = ("--roce",)
NEWEST_UCX = (1, 22)  # the targets are set against it

# The rows of the short table, and what each is beside, in a newcomer's words.
HEADLINES = {
    "send-lat": "UCX over shared memory",
    "send-rate": "UCX over shared memory",
    "send-bw-1m": "UCX over shared memory",
    "write-lat": "One system call that copies to another process",
    "map-write-lat": "A store that another process sees",
    "threads": "The same work in two processes",
    "roce-write-bw": "TCP on the same link",
    "mpi-lat": "Open MPI's own shared memory",
}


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
    def less_is_better(self) -> bool:
        return self.unit in ("ns", "B")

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
WAKE = limit("eventfd_half_rtt")
SYSTEM_CALL = limit("cma_write_8b", "cacheline_half_rtt")
SEND_LAT = Perftest("send_lat", 8, 100_000)
WRITE_LAT = Perftest("write_lat", 8, 50_000)
READ_LAT = Perftest("read_lat", 8, 50_000)
ATOMIC_LAT = Perftest("atomic_lat", 8, 10_000)
SEND_1M, WRITE_1M, READ_1M = (Perftest(f"{verb}_bw", MIB, 1000) for verb in ("send", "write", "read"))


def ucx_rows() -> list[Row]:
    def stream(name: str, verb: str, size: int, words: str, count: int) -> Row:
        probe, beside = Perftest(f"{verb.lower()}_bw", size, count), ucx("tag_bw", size, count, "bandwidth")
        return bandwidth(name, f"{verb} bandwidth, {words}", probe, beside, at_least(1.0))

    return [
        latency("send-lat", "SEND latency, 8 B", SEND_LAT, TAG_LAT, at_most(1.0)),
        rate("send-rate", "SEND rate, 8 B", Perftest("send_bw", 8, 1_000_000), TAG_RATE, at_least(1.0)),
        rate("write-rate", "WRITE rate, 8 B", Perftest("write_bw", 8, 1_000_000), TAG_RATE, at_least(1.0)),
        stream("send-bw-4k", "SEND", 4 * KIB, "4 KiB", 200_000),
        stream("write-bw-4k", "WRITE", 4 * KIB, "4 KiB", 200_000),
        stream("send-bw", "SEND", 64 * KIB, "64 KiB", 15_000),
        stream("send-bw-1m", "SEND", MIB, "1 MiB", 1000),
        stream("write-bw-1m", "WRITE", MIB, "1 MiB", 1000),
    ]


def limit_rows() -> list[Row]:
    cma_1m = limit("cma_write_1m")
    events = Perftest("send_lat", 8, 10_000, flags=("-e",))
    return [
        latency("write-lat", "WRITE latency, 8 B", WRITE_LAT, SYSTEM_CALL, at_most(1.25)),
        latency("read-lat", "READ latency, 8 B", READ_LAT, SYSTEM_CALL, at_most(1.25)),
        bandwidth("write-bw", "WRITE bandwidth, 1 MiB", WRITE_1M, cma_1m, at_least(0.9)),
        bandwidth("read-bw", "READ bandwidth, 1 MiB", READ_1M, cma_1m, at_least(0.9)),
        latency("event-lat", "SEND latency with events, 8 B", events, WAKE, at_most(1.5)),
        latency("atomic-lat", "Fetch-and-add latency", ATOMIC_LAT, SYSTEM_CALL),
        rate("atomic-rate", "Fetch-and-add rate", Perftest("atomic_bw", 8, 200_000), TAG_RATE),
    ]


def no_attach_rows() -> list[Row]:
    def stream(verb: str, probe: Perftest) -> Row:
        label, allowed = f"{verb} bandwidth, 1 MiB, attach refused", Figure(probe, "bandwidth", "the same with attach")
        return bandwidth(f"no-attach-{verb.lower()}-bw", label, replace(probe, attach=False), allowed, at_least(0.8))

    lone = Perftest("write_lat", 8, 5000, attach=False)
    return [
        stream("WRITE", WRITE_1M),
        stream("READ", READ_1M),
        stream("SEND", SEND_1M),
        latency("no-attach-write-lat", "WRITE latency, 8 B, attach refused", lone, WAKE, at_most(1.5)),
    ]


def thread_rows() -> list[Row]:
    def row(name: str, label: str, shape: str, beside: str, target: Target | None) -> Row:
        threads, processes = (Program("threads", (shape, kind), 300) for kind in ("thread", "process"))
        return rate(name, label, threads, Figure(processes, "rate", beside), target)

    return [
        row("threads", "SEND rate of two threads, each with its own QPs and CQ", "local", "two processes", at_least(0.85)),
        row("threads-paired", "SEND rate between two processes of two threads", "paired", "four processes", None),
    ]


def mpi_rows() -> list[Row]:
    verbs, own = Mpi(True, 20_000), Mpi(False, 20_000)
    return [
        Row(name, "ns", Figure(verbs, metric, f"Open MPI {label}"), (Figure(own, metric, "its own shared memory"),))
        for name, metric, label in (
            ("mpi-lat", "pingpong_8b", "ping-pong, 8 B"),
            ("mpi-lat-1m", "pingpong_1m", "ping-pong, 1 MiB"),
            ("mpi-allreduce", "allreduce_8b", "allreduce, 8 B"),
            ("mpi-allreduce-1m", "allreduce_1m", "allreduce, 1 MiB"),
        )
    ]


def mlx5_rows() -> list[Row]:
    def row(name: str, metric: str, label: str, target: Target) -> Row:
        subject = Figure(Mpi(True, 20_000, offload=True), metric, f"`--mlx5` Open MPI {label}")
        return Row(name, "ns", subject, (Figure(Mpi(True, 20_000), metric, "over `rc_verbs`"),), target)

    return [
        row("mlx5-lat", "pingpong_8b", "ping-pong with tag offload, 8 B", at_most(1.5)),
        row("mlx5-sleeper", "send_to_sleeper", "send of 1 MiB to a receiver that sleeps for 50 ms", at_most(0.1)),
    ]


def mapped_rows() -> list[Row]:
    write, read, atomic = (replace(probe, options=MAPPED) for probe in (WRITE_LAT, READ_LAT, ATOMIC_LAT))
    stream = Perftest("write_bw", 64 * KIB, 60_000, options=MAPPED)
    return [
        latency("map-write-lat", "`--map-memory` WRITE latency, 8 B", write, LINE, at_most(1.5)),
        latency("map-write-floor", "`--map-memory` WRITE latency, 8 B", write, limit("cacheline_floor")),
        bandwidth("map-write-bw", "`--map-memory` WRITE bandwidth, 64 KiB", stream, limit("memcpy_64k"), at_least(0.85)),
        latency("map-read-lat", "`--map-memory` READ latency, 8 B", read, LINE),
        latency("map-atomic-lat", "`--map-memory` fetch-and-add latency", atomic, LINE),
    ]


def roce_rows() -> list[Row]:
    tcp = Figure(Iperf(1000), "bandwidth", "iperf3 TCP on that veth")
    stream = Perftest("write_bw", MIB, 1000, options=ROCE)
    send = Perftest("send_lat", 8, 15_000, options=ROCE)
    far, narrow = Link(round_trip_ms=20), Link(megabits=1000)
    crowd = Streams(Link(), 1000, 64 * KIB, 1000)
    distant, shared = Streams(far, 1, MIB, 1000), Streams(narrow, 64, 64 * KIB, 600)
    distant_tcp = Figure(TcpStreams(far), "bandwidth", "iperf3 TCP on that path, with equal socket buffers")
    narrow_tcp = Figure(TcpStreams(narrow), "bandwidth", "iperf3 TCP on that link")
    slowest = Figure(shared, "slowest", "The slowest of those 64 QPs")
    return [
        bandwidth("roce-write-bw", "`--roce` WRITE bandwidth, 1 MiB, veth at MTU 9000", stream, tcp, at_least(1.0)),
        bandwidth("roce-1000-qps", "`--roce` WRITEs of 64 KiB on 1,000 QPs together", crowd, tcp, at_least(0.7)),
        bandwidth("roce-20-ms", "`--roce` WRITE bandwidth over a path of 20 ms", distant, distant_tcp, at_least(0.5)),
        bandwidth("roce-bottleneck", "`--roce` WRITEs on 64 QPs together, through 1 Gbit/s", shared, narrow_tcp),
        Row("roce-fairness", "GB/s", slowest, (Figure(shared, "mean", "their mean"),), at_least(0.5)),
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


def polling_rows() -> list[Row]:
    probe = Program("polling", (), 400)

    def row(name: str, way: str, words: str, beside: Figure | None, target: Target | None) -> Row:
        subject = Figure(probe, f"extended_{way}", f"A completion made and read by extended polling: {words}")
        return Row(name, "ns", subject, (beside or Figure(probe, f"classic_{way}", "`ibv_poll_cq` likewise"),), target)

    cheaper = Target("below", 1.0)
    stamped = Figure(probe, "extended_stamped_16", "the same from a CQ that asked for timestamps")
    return [
        row("poll-1", "few_1", "few fields, one at a time", None, cheaper),
        row("poll-16", "few_16", "few fields, 16 at a time", None, None),
        row("poll-all", "all_16", "all fields, 16 at a time", None, None),
        row("poll-fields", "few_16", "few fields, 16 at a time", Figure(probe, "extended_all_16", "all fields"), cheaper),
        row("poll-flags", "few_16", "few fields, 16 at a time", stamped, cheaper),
    ]


def feature_rows() -> list[Row]:
    def pingpong(mode: str, others: int = 0) -> Program:
        return Program("pingpong", (mode,), 200_000, (str(others),))

    plain = Figure(pingpong("rc"), "median", "RC SEND")
    tagged = Figure(pingpong("tag"), "median", "no other tags")
    tcp = Figure(Program("connect", ("tcp",), 2000), "rate", "TCP on loopback")
    return [
        latency("tag-lat", "Tagged latency, 8 B", pingpong("tag"), plain, at_most(1.2)),
        latency("tag-ucx", "Tagged latency, 8 B", pingpong("tag"), TAG_LAT),
        latency("tag-depth", "Tagged latency behind 10,000 tags", pingpong("tag", 10_000), tagged, at_most(1.2)),
        latency("xrc-lat", "XRC latency, 8 B", pingpong("xrc"), plain, at_most(1.2)),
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
    groups = (ucx_rows, limit_rows, no_attach_rows, thread_rows, mpi_rows, mapped_rows, roce_rows, one_core_rows)
    return [row for group in (*groups, mlx5_rows, polling_rows, feature_rows, scale_rows) for row in group()]


def against(row: Row, build: Path) -> Row:
    """The row beside the same on another build, which it may trail by 5%."""
    other = Figure(OtherBuild(row.subject.probe, build), row.subject.metric, "the other build")
    return replace(row, references=(other,), target=at_most(1.05) if row.less_is_better else at_least(0.95))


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
