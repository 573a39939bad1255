"""What labguard adds to a short command, as a share of what bubblewrap adds."""

import os
import threading
import time

from harness import TARGET, Action, Lab, medians, row, run, running, spawn
from terminal import on_terminal

ROUNDS = 400
# bubblewrap has no lab network, so its added time is always taken with the file tool.
BUBBLEWRAP = [
    *("/usr/bin/bwrap", "--unshare-all", "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev"),
    *("--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64"),
]
SCRIPT = "for name in *.txt; do wc -l $name; done"
COMMANDS = {"file": "wc -l a.txt", "network": f"ping -c 1 {TARGET}"}


def bare(kind: str) -> list[str]:
    return ["/usr/bin/bash", "-c", SCRIPT] if kind == "script" else f"/usr/bin/{COMMANDS[kind]}".split()


def wrapped(lab: Lab, kind: str = "file") -> list[str]:
    return [*BUBBLEWRAP, "--bind", str(lab.work), str(lab.work), *bare(kind)]


def compare(work: str, lab: Lab, kind: str, ours: Action, pause: float = 0) -> None:
    os.chdir(lab.work)
    peers = "file" if kind == "network" else kind
    contenders = {peers: lambda: run(bare(peers)), "peer": lambda: run(wrapped(lab, peers)), "ours": ours}
    took = medians(contenders | {kind: lambda: run(bare(kind))}, ROUNDS // 4 if pause else ROUNDS, pause)
    added, peer_added = took["ours"] - took[kind], took["peer"] - took[peers]
    detail = f"adds {added:.2f} ms to {took[kind]:.2f}; bubblewrap adds {peer_added:.2f}"
    row(f"{work}, {kind}", f"{added / peer_added:.2f}", detail)


def direct(lab: Lab) -> None:
    for kind, command in COMMANDS.items():
        compare("`run`", lab, kind, lab.action("run", command))


def through_service(lab: Lab) -> None:
    with lab.service() as socket:
        for kind, command in COMMANDS.items():
            compare("`run` through the service", lab, kind, lab.action("--socket", socket, "run", command))


def mcp(lab: Lab) -> None:
    for kind, command in (COMMANDS | {"script": SCRIPT}).items():
        with lab.mcp() as call:
            compare("An MCP call, 30 ms apart", lab, kind, running(call, command), pause=0.03)


def under_grant(lab: Lab) -> None:
    lab.change_scope(auto_approve=[])
    with (
        lab.service() as socket,
        lab.mcp("--socket", socket) as call,
        on_terminal([lab.labguard, "approve", "--socket", socket], lab.env) as console,
    ):
        first = threading.Thread(target=running(call, SCRIPT))
        first.start()
        console.exchange(b"", b"to refuse: ")
        console.exchange(f"grant anything {TARGET} 1h\n".encode(), b"\n")
        first.join()
        for kind, command in [("network", COMMANDS["network"]), ("script", SCRIPT)]:
            compare("An MCP call under a grant by reach", lab, kind, running(call, command), pause=0.03)


def runs_a_second(argv: list[str], env: dict[str, str], total: int) -> float:
    """Keeps 64 going at once."""
    start, started, running = time.perf_counter(), 0, 0
    while started < total or running:
        if started < total and running < 64:
            spawn(argv, env)
            started, running = started + 1, running + 1
        elif os.wait()[1] != 0:
            raise SystemExit(f"a run failed: {argv}")
        else:
            running -= 1
    return total / (time.perf_counter() - start)


def crowd(lab: Lab) -> None:
    os.chdir(lab.work)
    for kind, command in COMMANDS.items():
        with lab.service() as socket:
            client = [str(lab.labguard), "--socket", str(socket), "run", command]
            rates = [(runs_a_second(client, lab.env, 1280), runs_a_second(wrapped(lab), {}, 1280)) for _ in range(3)]
        lab.action("verify")()
        ours, peer = (sorted(side)[1] for side in zip(*rates, strict=True))
        detail = f"no failure, one chain; bubblewrap {peer:.0f}"
        row(f"64 clients of the service at once, {kind} tool", f"{ours:.0f} runs/s", detail)
