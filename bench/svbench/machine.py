"""Starts pinned programs, alone or as server and client, on one host or across a veth."""

import os
import shlex
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

Command = Sequence[str]


class Failed(Exception):
    """A figure could not be measured."""


@dataclass(frozen=True)
class Host:
    """Where one end runs."""

    address: str
    enter: tuple[str, ...] = ()
    fabric: str = "local"


LOOPBACK = Host("127.0.0.1")


@dataclass(frozen=True)
class Link:
    """A veth, with a delay or a bottleneck if these are not 0."""

    round_trip_ms: int = 0
    megabits: int = 0


@dataclass(frozen=True)
class Process:
    popen: "subprocess.Popen[bytes]"
    command: Command
    log: Path

    def failure(self, what: str) -> Failed:
        tail = "\n".join(self.log.read_text(errors="replace").strip().splitlines()[-8:])
        return Failed(f"{shlex.join(self.command)}: {what}\n{tail}")

    def finish(self, seconds: float) -> str:
        try:
            status = self.popen.wait(seconds)
        except subprocess.TimeoutExpired:
            raise self.failure(f"still running after {seconds:.0f} s") from None
        if status:
            raise self.failure(f"exit status {status}")
        return self.log.read_text(errors="replace")

    def wait_until(self, ready: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while True:
            if self.popen.poll() is not None or time.monotonic() > deadline:
                raise self.failure("did not become ready")
            if ready():
                return
            time.sleep(0.005)

    def proc(self, name: str) -> str:
        try:
            return Path(f"/proc/{self.popen.pid}/{name}").read_text()
        except OSError:
            return ""

    def listens_on(self, port: int) -> bool:
        sockets = (line.split() for line in (self.proc("net/tcp") + self.proc("net/tcp6")).splitlines())
        return any(fields[1].endswith(f":{port:04X}") and fields[3] == "0A" for fields in sockets)


def reported(output: str) -> dict[str, float]:
    """The figures that one of the benchmark's own programs printed."""
    lines = (line.split() for line in output.splitlines())
    return {fields[0]: float(fields[1]) for fields in lines if len(fields) == 3 and fields[1][0].isdigit()}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK.address, 0))
        return int(probe.getsockname()[1])


class Machine(ExitStack):
    """Owns every process, namespace and file of a run."""

    def __init__(self, build: Path, ucx: Path, effort: float = 1.0, patience: float = 30.0) -> None:
        super().__init__()
        self.build = build
        self.product = build  # whose softverbs runs the programs
        self.ucx = ucx  # ucx_perftest
        self.effort = effort
        self.patience = patience
        self.cpus = sorted(os.sched_getaffinity(0))[:2]
        self._links: dict[Link, tuple[Host, Host]] = {}
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="softverbs-bench.")))

    def iterations(self, count: int) -> str:
        return str(max(20, round(count * self.effort)))

    def launcher(self, host: Host, options: Command) -> list[str]:
        fabric = self.scratch / (host.fabric if self.product == self.build else f"other-{host.fabric}")
        return [str(self.product / "bin/softverbs"), "run", "--fabric", str(fabric), *options, "--"]

    @contextmanager
    def using(self, product: Path) -> Iterator[None]:
        """Runs this build's programs on another build's softverbs, and on fabrics of its own."""
        self.product = product
        try:
            yield
        finally:
            self.product = self.build

    @contextmanager
    def start(self, command: Command) -> Iterator[Process]:
        with tempfile.NamedTemporaryFile(dir=self.scratch) as log:
            try:
                popen = subprocess.Popen(
                    command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                raise Failed(str(error)) from None
            try:
                yield Process(popen, command, Path(log.name))
            finally:
                if popen.poll() is None:
                    os.killpg(popen.pid, signal.SIGKILL)
                    popen.wait()

    def run(self, command: Command) -> str:
        with self.start(command) as process:
            return process.finish(self.patience)

    def run_pair(
        self,
        commands: tuple[Command, Command],
        listening: Callable[[Process], bool],
        hosts: tuple[Host, Host] = (LOOPBACK, LOOPBACK),
        one_core: bool = False,
    ) -> str:
        """Runs a server, then its client, and returns the client's output."""
        cpus = (self.cpus[0 if one_core else -1], self.cpus[0])
        pinned = [[*hosts[side].enter, "taskset", "-c", str(cpus[side]), *commands[side]] for side in (0, 1)]
        with self.start(pinned[0]) as server:
            server.wait_until(lambda: listening(server), self.patience)
            output = self.run(pinned[1])
            server.finish(self.patience)
        return output

    def _namespace(self, unshare: Command) -> tuple[str, tuple[str, ...]]:
        holder = self.enter_context(self.start([*unshare, "setpriv", "--pdeathsig", "KILL", "sleep", "infinity"]))
        holder.wait_until(lambda: holder.proc("comm") == "sleep\n", self.patience)
        pid = str(holder.popen.pid)
        return pid, ("nsenter", "--target", pid, "--user", "--net", "--preserve-credentials")

    def link(self, kind: Link) -> tuple[Host, Host]:
        """Two unprivileged network namespaces, joined at MTU 9000."""
        if kind not in self._links:
            self._links[kind] = self._make_link(kind, len(self._links))
        return self._links[kind]

    def _make_link(self, kind: Link, number: int) -> tuple[Host, Host]:
        first_pid, first = self._namespace(["unshare", "--map-root-user", "--net"])
        pid, second = self._namespace([*first, "unshare", "--net"])
        hosts = (Host("10.99.0.1", first, f"server{number}"), Host("10.99.0.2", second, f"client{number}"))
        if kind.round_trip_ms:
            command = [str(self.build / "bench/delay_line"), "veth0", "9000", str(kind.round_trip_ms), first_pid, pid]
            line = self.enter_context(self.start([*first, "setpriv", "--pdeathsig", "KILL", *command]))
            line.wait_until(lambda: "ready" in line.log.read_text(), self.patience)
        else:
            self.run([*first, "ip", "link", "add", "veth0", "type", "veth", "peer", "name", "veth0", "netns", pid])
        for host in hosts:
            self.run([*host.enter, "ip", "address", "add", f"{host.address}/24", "dev", "veth0"])
            self.run([*host.enter, "ip", "link", "set", "veth0", "mtu", "9000", "up"])
            self.run([*host.enter, "ip", "link", "set", "lo", "up"])
        if kind.megabits:
            bucket = ["tbf", "rate", f"{kind.megabits}mbit", "burst", "128k", "latency", "10ms"]
            self.run([*second, "tc", "qdisc", "add", "dev", "veth0", "root", *bucket])
        return hosts

    @property
    def veth(self) -> tuple[Host, Host]:
        return self.link(Link())

    def program(self, name: str, arguments: Command, launcher: Command = ()) -> dict[str, float]:
        """Runs one of the benchmark's own programs, which pin themselves."""
        return reported(self.run([*launcher, str(self.build / "bench" / name), *arguments]))

    @cached_property
    def cycles_per_ns(self) -> float:
        return self.program("limits", ["cycles_per_ns"])["cycles_per_ns"]
