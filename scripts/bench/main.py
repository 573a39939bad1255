"""Prints the table in docs/performance.md. scripts/benchmark runs this inside the practice lab."""

import sys
import tempfile
from pathlib import Path

import bulk
import fuzzers
import growth
import startup
import terminal
from harness import Lab

GROUPS = {
    "run": startup.direct,
    "service": startup.through_service,
    "mcp": startup.mcp,
    "grant": startup.under_grant,
    "crowd": startup.crowd,
    "typing": terminal.typing,
    "web": fuzzers.near,
    "slow-web": fuzzers.far,
    "files": growth.crowded_folder,
    "scans": bulk.scans,
    "tcp": bulk.tcp,
    "output": bulk.output,
    "logs": bulk.logs,
    "history": growth.history,
    "commands": growth.commands,
}


def main() -> None:
    labguard, *chosen = sys.argv[1:]
    if unknown := set(chosen) - set(GROUPS):
        raise SystemExit(f"no such group: {', '.join(unknown)}; there are {', '.join(GROUPS)}")
    print("| Work | Result | Detail |\n|---|---|---|")
    # Not /tmp, which is often in memory: the log's sync must reach a disk. Nothing is removed before the end,
    # since ext4 without a journal is slow to make files for minutes after many were deleted.
    with tempfile.TemporaryDirectory(dir="/var/tmp", prefix="labguard-") as folder:
        for name in dict.fromkeys(chosen or GROUPS):
            GROUPS[name](Lab(Path(labguard), Path(folder) / name))


main()
