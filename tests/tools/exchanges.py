"""Holds real programs open through `labguard mcp`, with the official client: exchanges.py LABGUARD SCENARIO."""

import contextlib
import gzip
import json
import os
import pathlib
import re
import subprocess
import sys

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

LABGUARD, SCENARIO = sys.argv[1:]
TARGET, SERVER, PASSWORD = "192.168.56.101", "192.168.56.103", "Spring-41"
PROMPT = "is waiting at a prompt"


class Model:
    """Fails if any result holds the password, an escape code, or more than a client would show."""

    def __init__(self, client):
        self.client = client

    async def call(self, tool, is_error=False, **arguments):
        result = await self.client.call_tool(tool, arguments)
        text = result.content[0].text
        print(f"{tool} {arguments}\n{text[:1500]}\n")
        assert is_error is None or result.is_error == is_error
        assert PASSWORD not in text and "\x1b" not in text and "\\x1b" not in text
        assert len(json.dumps(text, ensure_ascii=False).encode()) < 10 * 1024 and text.count("\n") < 1000
        return text

    async def until(self, job, text, *parts):
        """Reads on until each part has been seen, since a busy machine can make a program pause anywhere."""
        with anyio.fail_after(60):
            while not all(part in text for part in parts):
                text += "\n" + await self.call("get_job", None, job=job)
        return text

    async def start(self, command, *parts, interactive=True, **arguments):
        text = await self.call("run_command", command=command, interactive=interactive, **arguments)
        job = int(re.match(r"Job (\d+)", text)[1])
        await self.until(job, text, *parts)
        return job

    async def type(self, job, text, *parts):
        return await self.until(job, await self.call("send_input", None, job=job, text=text), *parts)

    async def press(self, job, key, *parts):
        return await self.until(job, await self.call("send_input", None, job=job, key=key), *parts)

    async def find_password(self):
        pathlib.Path("work/app.conf").write_text(f"user=ann\npassword={PASSWORD}\n")
        assert "user=USER_1\npassword=SECRET_1" in await self.call("run_command", command="cat app.conf")


@contextlib.asynccontextmanager
async def connect(wait=20):
    server = StdioServerParameters(command=LABGUARD, args=["mcp", "--wait", str(wait)], env=dict(os.environ))
    async with Client(stdio_client(server)) as client:
        yield Model(client)


def labguard(*args):
    return subprocess.run([LABGUARD, *args], check=True, capture_output=True, text=True).stdout


async def ssh():
    async with connect() as model:
        await model.find_password()
    # The names outlive the client.
    async with connect() as model:
        job = await model.start(f"ssh USER_1@{SERVER}", "(yes/no", PROMPT)
        await model.type(job, "yes", "password:", PROMPT)
        await model.type(job, "SECRET_1", "$ ", PROMPT)
        assert "password:" not in await model.type(job, "cat user.txt", "from home", PROMPT)
        await model.type(job, "exit", "has ended: exit code 0")
        assert "has ended" in await model.call("send_input", True, job=job, text="id")
    shown = labguard("log", "show", str(job))
    assert "cat user.txt" in shown and "from home" in shown
    assert PASSWORD not in shown + pathlib.Path("state/actions.jsonl").read_text()


async def consoles():
    async with connect() as model:
        await model.find_password()
        ftp = await model.start(f"ftp {TARGET}", "Name (", PROMPT)
        smb = await model.start(f"smbclient //{TARGET}/public -U USER_1", "Password", PROMPT)
        redis = await model.start(f"redis-cli -h {TARGET}", "6379>", PROMPT)
        await model.type(ftp, "USER_1", "Password:")
        await model.type(ftp, "SECRET_1", "Login successful", "ftp>")
        await model.type(smb, "SECRET_1", "smb: \\>")
        await model.type(redis, "auth SECRET_1", "OK")
        await model.type(ftp, "get user.txt", "Transfer complete")
        assert "from home" in await model.call("run_command", command="cat user.txt")
        await model.type(smb, "ls", "flag.txt")
        await model.type(redis, "incrby visits 42", "(integer) 42")
        await model.press(smb, "ctrl-d", "has ended")
        await model.until(ftp, await model.call("cancel_job", job=ftp), "has ended")


async def local_programs():
    pathlib.Path("work/long.txt").write_text("".join(f"line {n}.\n" for n in range(1, 200)))
    async with connect() as model:
        python = await model.start("python3 -q", ">>> ", PROMPT)
        await model.type(python, "import os, time; 6 * 7", "\n42\n", PROMPT)
        again = await model.call("get_job", job=python)
        assert PROMPT in again and "no new output" in again and "42" not in again
        assert "still running" in await model.type(python, "time.sleep(900)")
        await model.press(python, "ctrl-c", "KeyboardInterrupt", PROMPT)
        await model.find_password()
        halves = "for part in b'caf\\xc3', b'\\xa9 Sprin', b'g-41\\n': _ = os.write(1, part), time.sleep(0.7)\n\n"
        assert "café Sprin" not in await model.type(python, halves, "café SECRET_1")
        await model.type(python, f"len('{'x' * 4000}')", "\n4000\n")
        assert "shorter ones" in await model.call("send_input", True, job=python, text="x" * 5000)
        assert "no such key" in await model.call("send_input", True, job=python, key="hyper-x")
        assert "stands for no value" in await model.call("send_input", True, job=python, text="SECRET_9")
        await model.type(python, "_ = os.system('ping -c1 -W1 203.0.113.45')", "kernel stopped", PROMPT)

        pager = await model.start("less long.txt", "line 1.", "line 39.", PROMPT)
        assert "line 1." not in await model.press(pager, "space", "line 78.")
        await model.press(pager, "q", "has ended: exit code 0")

        pathlib.Path("work/wide.txt").write_text(f"{'x ' * 97}{PASSWORD} end\n" + "z\n" * 80)
        for command, shown in [("more wide.txt", "x SECRET_1 end"), ("less -S wide.txt", "x [REDACTED]\n")]:
            await model.press(await model.start(command, shown, PROMPT), "q", "has ended")

        flood = await model.start("yes", "y\ny\n", "More output is waiting")
        await model.press(flood, "ctrl-c", "has ended")
        await model.start("cat", "has ended", "time limit", timeout_seconds=3)


async def listeners():
    async with connect() as model:
        scope = await model.call("describe_scope")
        address = re.search(r"reach this machine at ([\d.]+\d)", scope)[1]
        assert "4444" in scope
        job = await model.start("nc -lvnp 4444", "Listening")
        on_target = ["ip", "netns", "exec", "target"]
        script = f'exec 3<>/dev/tcp/{address}/4444; echo hello >&3; read -r line <&3; echo "got $line" >&3'
        caller = await anyio.open_process([*on_target, "bash", "-c", script])
        await model.until(job, "", "hello")
        await model.type(job, "who is it", "got who is it")
        assert await caller.wait() == 0

        await model.call("write_file", path="site/tool.txt", content="served\n")
        server = "python3 -m http.server -d site 8123"
        job = await model.start(server, f"reach this machine at {address}", interactive=False, listen=[8123])
        fetch = ["curl", "-s", "--retry", "30", "--retry-all-errors", "--retry-delay", "1", f"{address}:8123/tool.txt"]
        assert (await anyio.run_process([*on_target, *fetch])).stdout == b"served\n"
        assert "takes no input" in await model.call("send_input", True, job=job, text="x")
        assert "listen_ports" in await model.call("run_command", True, command=server, listen=[9])


async def approvals():
    async with connect(wait=2) as model:
        job = await model.start("python3 -q", ">>> ")
        await model.type(job, "'first'", "your input is request")
        assert "not answered yet" in await model.call("send_input", True, job=job, text="'too early'")
        pathlib.Path("asked").touch()
        await model.until(job, "", "NOT APPROVED: not that", "Nothing was typed")
        assert "first" not in await model.type(job, "6 * 7", "\n42\n")


async def names():
    value = "it's$(id)`id`;*\\\"x"
    pathlib.Path("work/odd.conf").write_text(f"password: {value}\n")
    async with connect() as model, connect() as other:
        assert "password: SECRET_1\n" in await model.call("run_command", command="cat odd.conf")
        for command in ["echo SECRET_1 > got", 'x="SECRET_1"; echo "$x" > got', "cat > got <<E\nSECRET_1\nE"]:
            await other.call("run_command", command=command)
            assert pathlib.Path("work/got").read_text() == value + "\n"
        assert "echo $'SECRET_1'" in await model.call("check_command", command="echo SECRET_1")
        assert "read as code" in await model.call("run_command", True, command="sh -c 'echo SECRET_1'")
        assert "UNCHECKED" in await model.call("check_command", command="echo $HOME")
        assert "UNCHECKED" in await model.call("run_command", command="echo $HOME")

        await model.call("write_file", path="notes/a.txt", content="SECRET_1 SECRET__1")
        assert pathlib.Path("work/notes/a.txt").read_text() == value + " SECRET_1"
        assert "1: SECRET_1 SECRET__1\n" in await model.call("read_log", filename="notes/a.txt")
        pathlib.Path("work/-old.gz").write_bytes(gzip.compress(b"a\n" * 900_000 + b"last\n"))
        assert "900001: last" in await model.call("read_log", filename="-old.gz", start_line="900001")
        for name in ["USER_7", "[REDACTED]"]:
            assert "stands for no value" in await model.call("run_command", True, command=f"grep {name} got")
        assert "No match" in await model.call("run_command", command="cat got | grep absent")
        assert "No match" not in await model.call("run_command", True, command="grep absent missing")

        # Only the table knows this one to be a secret by the time of the report.
        async with await anyio.open_file("state/names/0", "a") as table:
            await table.write('["secret","Only-in-table-7"]\n')
        await model.call("run_command", command="echo SECRET_2")
        assert "Only-in-table" in labguard("log") and "Only-in-table" not in labguard("log", "--csv")
        assert pathlib.Path("state/names/0").stat().st_mode & 0o777 == 0o600
        labguard("seal", "sealed")
        assert not list(pathlib.Path("sealed").rglob("names"))

        pathlib.Path("work/both").write_text("token=Abc123xyz from 198.51.100.7\n")
        for level, shown in [("secrets", "SECRET_3 from 198.51.100.7"), ("off", "Abc123xyz"), ("all", "3 from IP_1")]:
            scope = json.loads(pathlib.Path("scope.json").read_text())
            pathlib.Path("scope.json").write_text(json.dumps(scope | {"redact": level}))
            assert shown in await model.call("run_command", command="cat both")


async def large_output():
    pathlib.Path("work/wide").write_text("start " + "word " * 300_000)
    pathlib.Path("work/tall").write_text("a\n" * 5000)
    pathlib.Path("work/words").write_text("admin\nmissing\n")
    async with connect(wait=1) as model:

        async def run(command):
            text = await model.call("run_command", command=command)
            while "Call get_job" in text:
                text = await model.call("get_job", job=re.search(r"job=(\d+)", text)[1])
            return text

        assert "start word" in await run("cat wide")
        assert "page 1 of 6" in await run("cat tall")
        for command in [f"gobuster dir -u http://{TARGET} -w words", f"ffuf -u http://{TARGET}/FUZZ -w words"]:
            text = await run(command)
            assert re.search(r"^/?admin +[(\[]Status", text, re.MULTILINE) and "\\r" not in text

        slow = await model.start("until [ -e go ]; do sleep 0.1; done; echo slow; touch went", interactive=False)
        pathlib.Path("work/go").touch()
        while not pathlib.Path("work/went").exists():
            await anyio.sleep(0.05)
        for _ in range(40):
            await run("echo quick")
        for job in [str(slow), float(slow)]:
            assert "\nslow\n" in await model.call("get_job", job=job, wait_for_previous=True)
        assert "unknown field `cwd`" in await model.call("run_command", True, command="echo", cwd="/")


anyio.run(globals()[SCENARIO])
print("all checks passed")
