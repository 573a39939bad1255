"""Timing that alternates its contenders, and a throwaway lab folder to time them in."""

import itertools
import json
import os
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

TARGET = "192.168.56.101"
QUIET = [(os.POSIX_SPAWN_OPEN, fd, os.devnull, os.O_RDWR, 0) for fd in (0, 1, 2)]

# Confined tools get this, and loading it takes them time, so every contender has it.
LOCALE = {"LANG": "C.UTF-8"}

Action = Callable[[], object]
# Calls an MCP tool with arguments, and returns the reply, which must hold the given text.
Call = Callable[[str, dict[str, object], bytes], bytes]


def spawn(argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> int:
    return os.posix_spawn(argv[0], [str(word) for word in argv], LOCALE | dict(env or {}), file_actions=QUIET)


def run(argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
    """Runs a program to its end. A failure ends the benchmark: it must not pass for a fast run."""
    status = os.waitpid(spawn(argv, env), 0)[1]
    if status != 0:
        raise SystemExit(f"exit {os.waitstatus_to_exitcode(status)}: {' '.join(map(str, argv))}")


def peak_mb(argv: Sequence[str | Path], env: Mapping[str, str]) -> float:
    """GNU time measures it, since a child of this process would inherit this one's peak."""
    timed = ["/usr/bin/time", "-f", "%M", *argv]
    ended = subprocess.run(timed, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return int(ended.stderr.split()[-1]) / 1024


def medians(contenders: Mapping[str, Action], rounds: int, pause: float = 0) -> dict[str, float]:
    """Each one's median in ms. The order turns each round, so each follows the others' teardown alike."""
    names = list(contenders)
    times: dict[str, list[float]] = {name: [] for name in names}
    warm_up = max(1, rounds // 20)
    for number in range(warm_up + rounds):
        turn = number % len(names)
        order = names[turn:] + names[:turn]
        for name in order if number // len(names) % 2 else reversed(order):
            if pause:
                time.sleep(pause)
            start = time.perf_counter()
            contenders[name]()
            times[name].append((time.perf_counter() - start) * 1000)
    return {name: statistics.median(taken[warm_up:]) for name, taken in times.items()}


def row(work: str, result: str, detail: str) -> None:
    print(f"| {work} | {result} | {detail} |", flush=True)


@dataclass
class Lab:
    labguard: Path
    folder: Path
    tools: Sequence[str] = ("wc", "cat", "cp", "ping", "nmap", "ffuf", "gobuster")

    def __post_init__(self) -> None:
        self.work = self.folder / "work"
        self.state = self.folder / "state"
        self.work.mkdir(parents=True)
        (self.work / "a.txt").write_text("one\ntwo\n")
        self.scope: dict[str, object] = {"lab_networks": ["192.168.56.0/24"], "work_dir": "work", "pipelines": True}
        self.change_scope(tools=self.tools, auto_approve=[*self.tools, "shell"], shell=True)
        self.env = {
            "LABGUARD_SCOPE": str(self.folder / "scope.json"),
            "LABGUARD_STATE": str(self.state),
            "XDG_STATE_HOME": str(self.folder / "xdg"),
        }

    def change_scope(self, **keys: object) -> None:
        self.scope |= keys
        (self.folder / "scope.json").write_text(json.dumps(self.scope))

    def action(self, *args: str | Path) -> Action:
        return lambda: run([self.labguard, *args], self.env)

    @contextmanager
    def service(self) -> Iterator[Path]:
        socket = self.folder / "lab.sock"
        service = spawn([self.labguard, "serve", "--socket", socket], self.env)
        while not socket.exists():
            time.sleep(0.05)
        try:
            yield socket
        finally:
            os.kill(service, signal.SIGTERM)
            os.waitpid(service, 0)

    @contextmanager
    def mcp(self, *options: str | Path) -> Iterator[Call]:
        argv: list[str | Path] = [self.labguard, "mcp", *options]
        with subprocess.Popen(argv, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            numbers = itertools.count()

            def request(method: str, params: object) -> bytes:
                assert server.stdin and server.stdout
                message = {"jsonrpc": "2.0", "id": next(numbers), "method": method, "params": params}
                server.stdin.write(json.dumps(message).encode() + b"\n")
                server.stdin.flush()
                return server.stdout.readline()

            def call(tool: str, arguments: dict[str, object], expected: bytes) -> bytes:
                reply = request("tools/call", {"name": tool, "arguments": arguments})
                if expected not in reply:
                    raise SystemExit(reply)
                return reply

            client = {"name": "bench", "version": "1"}
            request("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client})
            yield call


def running(call: Call, command: str) -> Action:
    return lambda: call("run_command", {"command": command}, b"exit code 0")
