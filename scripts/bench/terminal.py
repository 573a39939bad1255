"""Programs on a terminal: a key's echo, and an agent's input."""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from harness import LOCALE, Lab, medians, row


@dataclass
class Terminal:
    master: int

    def exchange(self, keys: bytes, awaited: bytes) -> None:
        os.write(self.master, keys)
        shown = b""
        while awaited not in shown:
            if not select.select([self.master], [], [], 30)[0]:
                raise SystemExit(f"expected {awaited!r} after {shown!r}")
            shown += os.read(self.master, 65536)


@contextmanager
def on_terminal(argv: Sequence[str | Path], env: Mapping[str, str]) -> Iterator[Terminal]:
    child, master = pty.fork()
    if child == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
        os.execve(argv[0], [str(word) for word in argv], LOCALE | {"TERM": "xterm"} | dict(env))
    try:
        yield Terminal(master)
    finally:
        os.kill(child, signal.SIGTERM)
        os.close(master)
        os.waitpid(child, 0)


def typing(lab: Lab) -> None:
    program = "echo ready$?; exec cat"
    tmux: list[str | Path] = ["/usr/bin/tmux", "-S", lab.folder / "tmux", "-f", "/dev/null", "new-session", program]
    with on_terminal(tmux, {}) as peer, on_terminal([lab.labguard, "run", "--tty", program], lab.env) as ours:
        for terminal in (peer, ours):
            terminal.exchange(b"", b"ready0")
        keys = {name: partial(each.exchange, b"@", b"@") for name, each in [("peer", peer), ("ours", ours)]}
        took = medians(keys, 400, pause=0.005)
    detail = f"{took['ours']:.3f} ms against {took['peer']:.3f} for tmux"
    row("A key's echo in `run --tty`", f"{took['ours'] / took['peer']:.2f}", detail)

    with lab.mcp() as call:
        started = call("run_command", {"command": "/usr/bin/python3 -q", "interactive": True}, b"Job")
        job = int(re.findall(rb"Job (\d+)", started)[0])
        send = partial(call, "send_input", {"job": job, "text": "6 * 7"}, b"42")
        took = medians({"ours": send}, 100)
    row("`send_input` to its reply at Python's prompt", f"{took['ours']:.0f} ms", "")
