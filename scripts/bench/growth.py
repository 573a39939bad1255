"""How the cost grows with the log, the work folder and the scope."""

import base64
import hashlib
import json
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_ssh_private_key
from harness import Action, Lab, medians, peak_mb, row, run, running

MILLION = 1_000_000
COMMAND = "wc -l a.txt"
# The simplest possible checker: it reads the file whole, and looks for each hash in the next line.
PLAIN_CHECKER = """
import hashlib, sys
expected = "start"
for text in open(sys.argv[1], "rb").read().splitlines():
    if f'"prev": "{expected}"'.encode() not in text:
        sys.exit(1)
    expected = hashlib.sha256(text).hexdigest()
"""


def lengthen(lab: Lab, actions: int, *, with_output: bool = False) -> None:
    """Repeats one real run's two lines, signed as docs/log-format.md describes."""
    lab.action("run", COMMAND)()
    key = load_ssh_private_key((lab.state / "signing_key").read_bytes(), None)
    assert isinstance(key, Ed25519PrivateKey)

    def signed(purpose: str, fields: dict[str, object]) -> bytes:
        body = json.dumps(fields)[:-1].encode()
        signature = base64.b64encode(key.sign(f"labguard {purpose}\n".encode() + body))
        return body + b', "sig": "' + signature + b'"}'

    log = lab.state / "actions.jsonl"
    real = log.read_bytes().splitlines()
    models = [{name: value for name, value in json.loads(line).items() if name not in ("sig", "key")} for line in real]
    last = hashlib.sha256(real[-1]).hexdigest()
    with log.open("ab") as file:
        for action in range(2, actions + 1):
            for model in models:
                line = signed("line", model | {"prev": last, "action": action})
                last = hashlib.sha256(line).hexdigest()
                file.write(line + b"\n")
            if with_output:
                shutil.copy(lab.state / "outputs/1.stdout", lab.state / f"outputs/{action}.stdout")
    size = log.stat().st_size
    head = {"v": 1, "lines": actions * 2, "actions": actions, "bytes": size, "sha256": last, "stamp": ""}
    (lab.state / "head.json").write_bytes(signed("head", head))
    os.sync()


def write_unsigned(path: Path) -> None:
    last = "start"
    with path.open("w") as file:
        for number in range(MILLION):
            command = f"ping -c 1 203.0.113.{number % 250}"
            entry = {"command": command, "decision": "blocked", "prev": last, "reason": "target outside lab networks"}
            line = json.dumps(entry | {"time": "2027-01-02T03:04:05+00:00"})
            last = hashlib.sha256(line.encode()).hexdigest()
            file.write(line + "\n")
    os.sync()


def history(lab: Lab) -> None:
    long, crowded = Lab(lab.labguard, lab.folder / "long"), Lab(lab.labguard, lab.folder / "crowded")
    listed = json.loads(subprocess.check_output([lab.labguard, "profile", "list", "--json"], env=lab.env))
    equipped = Lab(lab.labguard, lab.folder / "equipped", [profile["tool"] for profile in listed])
    empty = Lab(lab.labguard, lab.folder / "empty", ["wc"])
    for number in range(100_000):
        (crowded.work / f"file-{number}").touch()
    lengthen(long, MILLION // 2)
    unsigned = lab.folder / "unsigned.jsonl"
    write_unsigned(unsigned)

    for kind, log in [("signed", long.state / "actions.jsonl"), ("unsigned", unsigned)]:
        peer = partial(run, ["/usr/bin/python3", "-c", PLAIN_CHECKER, log])
        took = medians({"peer": peer, "ours": long.action("verify", log)}, 7)
        memory = peak_mb([lab.labguard, "verify", log], long.env)
        detail = f"{took['ours']:.0f} ms against {took['peer']:.0f} for a plain Python checker; {memory:.0f} MB"
        row(f"`verify`, a million {kind} lines", f"{took['peer'] / took['ours']:.1f}", detail)

    labs = {"empty": empty, "a million log lines": long, "100,000 files": crowded, "every profile": equipped}
    took = medians({name: each.action("run", COMMAND) for name, each in labs.items()}, 400)
    for name in list(labs)[1:]:
        detail = f"{took[name]:.2f} ms against {took['empty']:.2f} for the empty case"
        row(f"`run` with {name}", f"{took[name] / took['empty']:.2f}", detail)


def crowded_folder(lab: Lab) -> None:
    crowded = Lab(lab.labguard, lab.folder / "crowded")
    for number in range(100_000):
        (crowded.work / f"file-{number}").touch()
    os.sync()
    with lab.mcp() as in_empty, crowded.mcp() as in_crowded:
        calls = {"empty": running(in_empty, "cp a.txt b.txt"), "crowded": running(in_crowded, "cp a.txt b.txt")}
        took = medians(calls, 100, pause=0.03)
    detail = f"{took['crowded']:.2f} ms against {took['empty']:.2f} in an empty folder"
    row("An MCP call that writes a file beside 100,000", f"{took['crowded'] / took['empty']:.2f}", detail)


def commands(lab: Lab) -> None:
    sizes = [10, 1000, 10_000]
    labs = [Lab(lab.labguard, lab.folder / str(size)) for size in sizes]
    for each, size in zip(labs, sizes, strict=True):
        lengthen(each, size, with_output=True)
        (each.work / "many").mkdir()
        for number in range(size):
            (each.work / "many" / str(number)).touch()
    seals = (lab.folder / f"seal-{number}" for number in range(MILLION))

    def seal(each: Lab) -> None:
        each.action("seal", next(seals))()

    kinds: dict[str, list[Action]] = {
        "`check` of a glob": [each.action("check", "wc many/*") for each in labs],
        "`log`": [each.action("log") for each in labs],
        "`log show`": [each.action("log", "show", str(size)) for each, size in zip(labs, sizes, strict=True)],
        "`seal`": [partial(seal, each) for each in labs],
        "`report`": [each.action("report", "--output", lab.folder / "report.html") for each in labs],
        "`doctor`": [each.action("doctor") for each in labs],
    }
    for name, actions in kinds.items():
        took = medians(dict(zip(map(str, sizes), actions, strict=True)), 5)
        row(name, " / ".join(f"{time:.0f}" for time in took.values()) + " ms", "10 / 1,000 / 10,000 actions and files")
