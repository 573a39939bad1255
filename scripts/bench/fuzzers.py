"""Web fuzzers against nginx, on the lab's own link and on a slow one."""

import subprocess
from functools import partial
from pathlib import Path

from harness import TARGET, Lab, medians, row, run

FAR_TARGET = "192.168.57.101"
RELAY = Path(__file__).resolve().parents[2] / "tests/links/relay.py"
NGINX = """pid /run/nginx.pid; error_log stderr; events { worker_connections 4096; }
http { access_log off; keepalive_requests 1000000; server { listen 8081 backlog=4096; return 404; } }"""
SLOW_LINK = f"""ip link set far netns target; ip -n target link set far txqueuelen 20000 up
ip -n target addr add {FAR_TARGET}/24 dev far
ip link set near txqueuelen 20000 up; ip addr add 192.168.57.1/24 dev near"""


def compare(lab: Lab, host: str, threads: int, link: str) -> None:
    words, site = lab.work / "words.txt", f"http://{host}:8081"
    for command in [f"ffuf -s -u {site}/FUZZ", f"gobuster dir -q --no-progress -u {site}/"]:
        command += f" -t {threads} -w {words}"
        took = medians(
            {
                "bare": partial(run, f"/usr/bin/{command}".split(), {"HOME": str(lab.folder)}),
                "ours": lab.action("run", command),
            },
            3,
        )
        detail = f"{took['ours']:.0f} ms against {took['bare']:.0f} unconfined; {threads} threads"
        row(f"{command.split()[0]}, 100,000 words, {link}", f"{took['ours'] / took['bare']:.2f}", detail)


def serve(lab: Lab) -> None:
    (lab.work / "words.txt").write_text("".join(f"page{number}\n" for number in range(100_000)))
    (lab.folder / "nginx.conf").write_text(NGINX)
    if not Path("/run/nginx.pid").exists():
        script = 'mount -t tmpfs tmpfs /var/lib/nginx; ulimit -n 8192; nginx -e stderr -c "$0"'
        subprocess.run(["ip", "netns", "exec", "target", "sh", "-ec", script, lab.folder / "nginx.conf"], check=True)


def near(lab: Lab) -> None:
    serve(lab)
    compare(lab, TARGET, 40, "no delay")


def far(lab: Lab) -> None:
    serve(lab)
    lab.change_scope(lab_networks=[FAR_TARGET])
    with subprocess.Popen(["/usr/bin/python3", RELAY, "tap", "50", "0", "0"], stdout=subprocess.PIPE) as relay:
        try:
            assert relay.stdout and relay.stdout.readline()
            subprocess.run(["sh", "-ec", SLOW_LINK], check=True)
            compare(lab, FAR_TARGET, 500, "50 ms away")
        finally:
            relay.kill()
