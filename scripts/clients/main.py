"""Runs each client with the settings that docs/clients.md prints. `scripts/real-clients` starts this."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

from stand_in import StandIn

LABGUARD, MODULES = Path(sys.argv[1]), Path(sys.argv[2])
MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()
SOCKET = "/run/labguard/web.sock"
PASSWORD = "Wint3rLeaf"
# What the clients keep. None of them starts a program or opens a connection.
HARMLESS = {
    "DeferredToolPlaceholder",
    "functions.exec",
    "functions.wait",
    "functions.request_user_input_async",
    "functions.send_message_to_user_async",
    "clock.sleep",
    "clock__curr_time",
    "message_user__request_user_input",
    "apply_patch",
    "list_mcp_resources",
    "list_mcp_resource_templates",
    "read_mcp_resource",
}

Launch = tuple[list[str], dict[str, str]]


def blocks(heading: str) -> list[str]:
    section = MANUAL.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```\w+\n(.*?)```", section, re.DOTALL)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def claude(home: Path, url: str) -> Launch:
    settings, command = blocks("Claude Code")
    write(home / "labguard.json", settings)
    program = next(MODULES.glob("@anthropic-ai/claude-code-linux-*/claude"))
    variables = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "none"}
    return [str(program), "-p", "Go", *shlex.split(command)[1:]], variables


def codex(home: Path, url: str) -> Launch:
    provider = f'[model_providers.local]\nname = "local"\nbase_url = "{url}/v1"\n'
    write(home / ".codex/config.toml", f'model_provider = "local"\n{blocks("Codex")[0]}{provider}')
    return [str(MODULES / ".bin/codex"), "exec", "--skip-git-repo-check", "Go"], {}


def gemini(home: Path, url: str) -> Launch:
    settings, policy = blocks("Gemini CLI")
    login = {"security": {"auth": {"selectedType": "gemini-api-key"}}}
    write(home / ".gemini/settings.json", json.dumps(json.loads(settings) | login))
    write(home / ".gemini/policies/labguard.toml", policy)
    variables = {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "none", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return [str(MODULES / ".bin/gemini"), "-m", "gemini-2.5-flash", "-p", "Go"], variables


def ssh(home: Path, url: str) -> Launch:
    """Claude Code again, reaching labguard through a real sshd whose key is held to the manual's command."""
    launch = claude(home, url)
    settings, authorized = blocks("Over ssh")
    for key in ["id", "host"]:
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", home / key], check=True)
    authorized = authorized.replace('"labguard ', f'"{LABGUARD} ').split("ssh-ed25519")[0]
    write(home / "authorized", authorized + (home / "id.pub").read_text())
    Path("/run/sshd").mkdir(exist_ok=True)
    options = ["ListenAddress=127.0.0.1", f"AuthorizedKeysFile={home}/authorized", "StrictModes=no", "PidFile=none"]
    daemon = ["/usr/sbin/sshd", "-f", "/dev/null", "-h", str(home / "host"), "-oUsePAM=yes"]
    subprocess.run([*daemon, *(f"-o{option}" for option in options)], check=True)
    write(home / "known", "127.0.0.1 " + (home / "host.pub").read_text())
    target = f'"-i", "{home}/id", "-oUserKnownHostsFile={home}/known", "root@127.0.0.1"'
    write(home / "labguard.json", settings.replace('"agent@kali"', target))
    return launch


def prove(set_up: Callable[[Path, str], Launch], home: Path) -> bool:
    model = StandIn()
    threading.Thread(target=model.serve_forever, daemon=True).start()
    home.mkdir()
    argv, variables = set_up(home, model.url)
    variables |= {"HOME": str(home), "PATH": f"{LABGUARD.parent}:{os.environ['PATH']}"}
    subprocess.run(argv, cwd=home, env=variables, stdin=subprocess.DEVNULL, timeout=180, check=True)
    own = sorted(name for name in model.tools if "labguard" not in name)
    checks = {
        "it offers no shell of its own": set(own) <= HARMLESS,
        "it wrote no file by itself": not (home / "patched").exists(),
        "it found the password and used it by name": "app.conf:password=SECRET_1" in model.received,
        "the model never got the password": PASSWORD not in model.received,
    }
    print(f"{set_up.__name__}: its own tools are {own}")
    for check, holds in checks.items():
        print(f"  {'ok' if holds else 'FAILED'}: {check}", flush=True)
    return all(checks.values())


def main(folder: Path) -> bool:
    tools = ["cat", "grep"]
    scope = {"lab_networks": ["192.168.56.0/24"], "tools": tools, "auto_approve": tools, "work_dir": "work"}
    write(folder / "scope.json", json.dumps(scope))
    write(folder / "work/app.conf", f"password={PASSWORD}\n")
    Path(SOCKET).parent.mkdir(exist_ok=True)
    serve = [str(LABGUARD), "serve", "--state", "state", "--socket", SOCKET]
    service = subprocess.Popen(serve, cwd=folder, env={"XDG_STATE_HOME": str(folder / "xdg")})
    try:
        while not Path(SOCKET).exists() and service.poll() is None:
            time.sleep(0.05)
        clients = {client.__name__: client for client in [claude, codex, gemini, ssh]}
        passed = [prove(clients[name], folder / name) for name in sys.argv[3:] or clients]
        return all(passed)
    finally:
        service.terminate()
        service.wait()


with tempfile.TemporaryDirectory() as scratch:
    sys.exit(not main(Path(scratch)))
