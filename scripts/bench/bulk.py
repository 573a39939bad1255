"""Scans, transfers, large output and large logs."""

import os
from functools import partial
from pathlib import Path

from harness import TARGET, Lab, medians, peak_mb, row, run

GIGABYTE = 1_000_000_000


def scans(lab: Lab) -> None:
    for kind in ["-sS", "-sT"]:
        command = f"nmap -n {kind} -p- {TARGET}"
        took = medians({"bare": partial(run, f"/usr/bin/{command}".split()), "ours": lab.action("run", command)}, 9)
        detail = f"{took['ours']:.0f} ms against {took['bare']:.0f} unconfined"
        row(f"nmap `{kind}`, all ports", f"{took['ours'] / took['bare']:.2f}", detail)


def tcp(lab: Lab) -> None:
    code = (
        f"import socket; peer, block = socket.create_connection(('{TARGET}', 9)), bytes(1_000_000)\n"
        "for _ in range(4000): peer.sendall(block)"
    )
    (lab.work / "send.py").write_text(code)
    (lab.folder / "python3.toml").write_text("program = ['/usr/bin/python3']\nnetwork = 'lab'\nargs = ['read']")
    bare = partial(run, ["/usr/bin/python3", lab.work / "send.py"])
    for work, capture in [("Bulk TCP", False), ("Bulk TCP with `capture`", True)]:
        lab.change_scope(tools=["python3"], auto_approve=["python3"], profiles_dir=".", capture=capture)
        took = medians({"bare": bare, "ours": lab.action("run", "python3 send.py")}, 7)
        detail = f"{4000 / took['ours']:.1f} GB/s against {4000 / took['bare']:.1f} unconfined"
        row(work, f"{took['bare'] / took['ours']:.2f}", detail)


def fill(path: Path, block: bytes, size: int) -> None:
    with path.open("wb") as file:
        for _ in range(size // len(block) + 1):
            file.write(block)
    os.sync()


def output(lab: Lab) -> None:
    big = lab.work / "big"
    fill(big, os.urandom(1 << 20), GIGABYTE)
    peer = partial(run, ["/bin/sh", "-c", f"/usr/bin/cat {big} | /usr/bin/openssl sha256"])
    took = medians({"peer": peer, "ours": lab.action("run", "cat big")}, 7)
    memory = peak_mb([lab.labguard, "run", "cat big"], lab.env)
    detail = f"{took['ours']:.0f} ms against {took['peer']:.0f} for `cat` into `openssl sha256`; {memory:.0f} MB"
    row("1 GB of output, hashed", f"{took['ours'] / took['peer']:.2f}", detail)


def logs(lab: Lab) -> None:
    """REAL_LOGS names log files to repeat to size, separated by colons; LEAKGUARD is the peer."""
    if not os.environ.get("REAL_LOGS"):
        raise SystemExit("set REAL_LOGS to one or more real log files, separated by colons")
    block = b"\n".join(Path(name).read_bytes() for name in os.environ["REAL_LOGS"].split(":")) + b"\n"
    small, big = lab.work / "small.log", lab.work / "big.log"
    fill(small, block, 50_000_000)
    fill(big, block, GIGABYTE)
    secrets = lab.work / "secrets.log"
    found = "".join(f"password={os.urandom(8).hex()}\n" for _ in range(10_000))
    secrets.write_bytes(found.encode() + small.read_bytes())
    one_core = ["/usr/bin/taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]
    triage: list[str | Path] = [lab.labguard, "triage", "--no-model", big]
    contenders = {
        "peer": partial(run, [*one_core, os.environ["LEAKGUARD"], small]),
        "redact": partial(run, [*one_core, lab.labguard, "redact", small]),
        "secrets": partial(run, [*one_core, lab.labguard, "redact", secrets]),
        "triage": partial(run, triage),
    }
    took = medians(contenders, 3)
    peer, redact = (small.stat().st_size / 1000 / took[name] for name in ["peer", "redact"])
    memory = peak_mb([lab.labguard, "redact", big], lab.env)
    detail = f"{redact:.0f} MB/s against leakguard's {peer:.0f}; {memory:.0f} MB for 1 GB"
    row("`redact`, one core", f"{redact / peer:.1f}", detail)
    rate = secrets.stat().st_size / 1000 / took["secrets"]
    row("`redact` with 10,000 known secrets", f"{rate / peer:.1f}", f"{rate:.0f} MB/s")
    rate = big.stat().st_size / 1000 / took["triage"]
    row("`triage --no-model`, 1 GB", f"{rate / peer:.1f}", f"{rate:.0f} MB/s; {peak_mb(triage, lab.env):.0f} MB")
