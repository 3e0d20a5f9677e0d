"""One run of one program, and the figures read from its output.

Times are in nanoseconds, "bandwidth" in 1e9 bytes a second and "rate" in operations a second.
"""

import json
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from .machine import LOOPBACK, Failed, Link, Machine, Process, free_port, reported

Figures = dict[str, float]
CLOCK_MONOTONIC_COARSE = 6


class Probe(Protocol):
    def run(self, machine: Machine) -> Figures:
        ...


def last_numbers(output: str, separator: str | None, columns: int) -> list[float]:
    """The last line of `output` that is a row of at least that many numbers."""
    for line in reversed(output.splitlines()):
        try:
            numbers = [float(field) for field in line.split(separator)]
        except ValueError:
            continue
        if len(numbers) >= columns:
            return numbers
    raise Failed(f"no result in:\n{output}")


def throughput(rate: float, size: int) -> Figures:
    return {"rate": rate, "bandwidth": rate * size / 1e9}


@dataclass(frozen=True)
class Limits:
    """Figures of limits.c; "value" is their sum."""

    names: tuple[str, ...]

    def run(self, machine: Machine) -> Figures:
        return {"value": sum(machine.program("limits", self.names).values())}


@dataclass(frozen=True)
class Tick:
    """The scheduler's tick, which is the resolution of the coarse clock."""

    def run(self, machine: Machine) -> Figures:
        return {"value": time.clock_getres(CLOCK_MONOTONIC_COARSE) * 1e9}


@dataclass(frozen=True)
class Program:
    """One of the benchmark's own programs: NAME [MODE] COUNT [REST]."""

    name: str
    mode: tuple[str, ...]
    count: int
    rest: tuple[str, ...] = ()

    def run(self, machine: Machine) -> Figures:
        arguments = [*self.mode, machine.iterations(self.count), *self.rest]
        return machine.program(self.name, arguments, machine.launcher(LOOPBACK, []))


@dataclass(frozen=True)
class Perftest:
    """An unmodified perftest program, on softverbs unless it names a device of the kernel's."""

    test: str
    size: int
    count: int
    flags: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # of softverbs run
    one_core: bool = False
    attach: bool = True  # whether cross-memory attach is allowed
    kernel_device: str = ""
    address: str = ""

    def run(self, machine: Machine) -> Figures:
        # A listener of rdma_cm shows in no table that all three devices share, and perftest's client can overtake its
        # server even between their two connections. So those runs give the server a head start, and are tried again.
        if "-R" not in self.flags:
            return self.run_once(machine, None)
        for head_start in (2, 5):
            with suppress(Failed):
                return self.run_once(machine, head_start)
        return self.run_once(machine, 10)

    def run_once(self, machine: Machine, head_start: float | None) -> Figures:
        port = free_port()
        latency = self.test.endswith("_lat")
        # Latency is asked for in cycles, since microseconds come with only two decimals.
        command = [f"ib_{self.test}", "-F", "-C" if latency else "-N", "-n", machine.iterations(self.count)]
        command += ["-p", str(port), *self.flags]
        if not self.test.startswith("atomic"):
            command += ["-s", str(self.size)]
        hosts = machine.veth if "--roce" in self.options else (LOOPBACK, LOOPBACK)
        if self.kernel_device:
            server = client = [*command, "-d", self.kernel_device]
        else:
            prefix = [] if self.attach else [str(machine.build / "bench/no_attach")]
            server, client = ([*prefix, *machine.launcher(host, self.options), *command] for host in hosts)
        started = time.monotonic()

        def listening(process: Process) -> bool:
            return time.monotonic() - started > head_start if head_start else process.listens_on(port)

        address = self.address or hosts[0].address
        output = machine.run_pair((server, [*client, address]), listening, hosts, self.one_core)
        if not latency:
            return throughput(last_numbers(output, None, 5)[4] * 1e6, self.size)
        row = last_numbers(output, None, 9)
        return {"median": row[4] / machine.cycles_per_ns, "p99": row[7] / machine.cycles_per_ns}


@dataclass(frozen=True)
class Ucx:
    """ucx_perftest over shared memory."""

    test: str
    size: int
    count: int

    def run(self, machine: Machine) -> Figures:
        port = free_port()
        server = ["env", "UCX_TLS=sm,self", str(machine.ucx), "-p", str(port)]
        client = [*server, LOOPBACK.address, "-t", self.test, "-s", str(self.size), "-f", "-v"]
        client += ["-n", machine.iterations(self.count), "-w", machine.iterations(self.count // 10)]
        row = last_numbers(machine.run_pair((server, client), lambda process: process.listens_on(port)), ",", 8)
        return {"median": row[1] * 1e3, **throughput(row[7], self.size)}


def ucx_version(machine: Machine) -> tuple[int, ...]:
    """Its major and minor number."""
    words = machine.run([str(machine.ucx.with_name("ucx_info")), "-v"]).replace("=", " ").split()
    return tuple(map(int, next(word for word in words if word[0].isdigit()).split(".")[:2]))


@dataclass(frozen=True)
class Mpi:
    """mpi.c on two ranks of Open MPI: through UCX and softverbs, or on Open MPI's own shared memory."""

    verbs: bool
    rounds: int
    offload: bool = False  # whether UCX uses mlx5's rings, and the device matches its tags

    def run(self, machine: Machine) -> Figures:
        # mpirun listens on every interface, so it gets a network namespace, in which we are root.
        host = machine.veth[0]
        command = [*host.enter, "env", f"TMPDIR={machine.scratch}"]
        settings = {"pml": "ob1", "btl": "vader,self"}
        if self.verbs:
            offload = ["UCX_TLS=rc_mlx5,ud_mlx5,self", "UCX_RC_TM_ENABLE=y"]
            command += offload if self.offload else ["UCX_TLS=rc_verbs,ud_verbs,self"]
            command += machine.launcher(LOOPBACK, ["--expect-traffic", *(["--mlx5"] if self.offload else [])])
            settings = {"pml": "ucx", "btl": "self", "opal_common_ucx_tls": "any", "opal_common_ucx_devices": "any"}
        command += ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "2"]
        for name, value in {**settings, "mpi_yield_when_idle": "0"}.items():
            command += ["--mca", name, value]
        return machine.program("mpi", [machine.iterations(self.rounds)], command)


@dataclass(frozen=True)
class OtherBuild:
    """The same probe on another build's softverbs."""

    probe: Probe
    build: Path

    def run(self, machine: Machine) -> Figures:
        with machine.using(self.build):
            return self.probe.run(machine)


@dataclass(frozen=True)
class Iperf:
    """One TCP stream across the veth."""

    mebibytes: int

    def run(self, machine: Machine) -> Figures:
        port = free_port()
        server = ["iperf3", "--server", "--one-off", "--port", str(port)]
        client = ["iperf3", "--client", machine.veth[0].address, "--port", str(port), "--json"]
        client += ["--bytes", f"{machine.iterations(self.mebibytes)}M"]
        output = machine.run_pair((server, client), lambda process: process.listens_on(port), machine.veth)
        return {"bandwidth": json.loads(output)["end"]["sum_received"]["bits_per_second"] / 8e9}


@dataclass(frozen=True)
class Streams:
    """WRITEs on many QPs across a link, for a time. See streams.c."""

    link: Link
    qps: int
    size: int
    milliseconds: int

    def run(self, machine: Machine) -> Figures:
        port, hosts = free_port(), machine.link(self.link)
        arguments = [str(port), str(self.qps), str(self.size), machine.iterations(self.milliseconds)]
        server, client = (
            [*machine.launcher(host, ["--roce"]), str(machine.build / "bench/streams"), *arguments] for host in hosts
        )
        commands = (server, [*client, hosts[0].address])
        return reported(machine.run_pair(commands, lambda process: process.listens_on(port), hosts))


@dataclass(frozen=True)
class TcpStreams:
    """TCP across a link, after a warm-up of a second, with the socket buffers that softverbs gets."""

    link: Link

    def run(self, machine: Machine) -> Figures:
        port, hosts = free_port(), machine.link(self.link)
        limits = (int(Path(f"/proc/sys/net/core/{name}").read_text()) for name in ("rmem_max", "wmem_max"))
        server = ["iperf3", "--server", "--one-off", "--port", str(port)]
        client = ["iperf3", "--client", hosts[0].address, "--port", str(port), "--json", "--omit", "1", "--time", "1"]
        client += ["--window", str(min(16 << 20, *limits))]
        output = machine.run_pair((server, client), lambda process: process.listens_on(port), hosts)
        return {"bandwidth": json.loads(output)["end"]["sum_received"]["bits_per_second"] / 8e9}
