"""Drives `labguard mcp` with the official client: mcp_client.py LABGUARD MODE REVISION."""

import json
import os
import pathlib
import re
import sys

import anyio
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

LABGUARD, MODE, REVISION = sys.argv[1:]
SLEEP = 'python3 -c \'import time; open("%s", "w"); time.sleep(900 + 87)\''


async def call(client, tool, *, is_error=False, progress=None, **arguments):
    result = await client.call_tool(tool, arguments, progress_callback=progress)
    text = result.content[0].text
    assert result.is_error == is_error, text
    assert len(json.dumps(text, ensure_ascii=False).encode()) < 10 * 1024 and "\x1b" not in text
    return text


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


def job_in(text):
    return int(re.search(r"job=(\d+)", text)[1])


def last_result():
    return json.loads(pathlib.Path("state/actions.jsonl").read_text().splitlines()[-1]).get("outcome", {}).get("result")


async def finish(client, text, **expected):
    while "Call get_job" in text:
        result = await client.call_tool("get_job", {"job": job_in(text)})
        text = result.content[0].text
        assert "Call get_job" in text or result.is_error == expected.get("is_error", False), text
    return text


async def run(client, command, is_error=False):
    result = await client.call_tool("run_command", {"command": command})
    text = result.content[0].text
    assert "Call get_job" in text or result.is_error == is_error, text
    return await finish(client, text, is_error=is_error)


async def basics(client):
    assert client.protocol_version == REVISION, client.protocol_version
    tools = {tool.name: tool for tool in (await client.list_tools()).tools}
    assert len(tools) == 8 and tools["run_command"].input_schema["required"] == ["command"]
    for tool in tools.values():
        assert all(isinstance(field["type"], str) for field in tool.input_schema["properties"].values()), tool
    assert "192.168.56.0/24" in await call(client, "describe_scope")
    assert "ALLOWED: ping -c 1" in await call(client, "check_command", command="ping -c1 192.168.56.101")
    assert "BLOCKED: tool not on allowlist" in await call(client, "run_command", is_error=True, command="sh")
    assert "missing field" in await call(client, "run_command", is_error=True)
    assert "64 bytes from 192.168.56.101" in await run(client, "ping -c 1 192.168.56.101")


async def output_is_marked_redacted_and_paged(client):
    for text in [await run(client, "head auth.log"), await call(client, "read_log", filename="auth.log")]:
        assert "hunter2" not in text and "198.51.100.7" not in text and "IP_1" in text and "192.168.56.101" in text, (
            text
        )
        assert text.count("</tool_output>") == 1 and text.endswith("</tool_output>") and "untrusted" in text
    for name in ["../scope.json", "link-out", "key"]:
        assert "CANARY" not in await call(client, "read_log", is_error=True, filename=name)

    first = await run(client, 'python3 -c \'for n in range(3000): print(n, "<|\\"" * 3)\'')
    pages = int(re.search(r"page 1 of (\d+)", first)[1])
    texts = [await call(client, "get_job", job=job_in(first), page=page + 1) for page in range(pages)]
    assert re.findall(r"^(\d+) ", "\n".join(texts), re.MULTILINE) == [str(n) for n in range(3000)]
    huge = await run(
        client,
        'python3 -c \'import os; [os.write(1, (b"\\xff\\x1b[2J" + b"x" * 694 + b"\\n") * 1000) for _ in range(70)]\'',
    )
    assert "Only the start and the end of its 49000000 bytes" in huge and huge.endswith("</tool_output>")


async def long_work_becomes_a_job(client):
    heard = []

    async def progress(*report):
        heard.append(report)

    wait = 'python3 -c \'import os, time\nwhile not os.path.exists("go"): time.sleep(0.05)\nprint("fini" + "shed")\''
    text = await call(client, "run_command", progress=progress, command=wait)
    assert "still running" in text and heard
    pathlib.Path("work/go").touch()
    assert "finished" in await finish(client, text)

    text = await call(client, "run_command", command=SLEEP % "first")
    await call(client, "cancel_job", job=job_in(text))
    await until(lambda: last_result() == "cancelled")

    async with anyio.create_task_group() as group:
        group.start_soon(client.call_tool, "run_command", {"command": SLEEP % "second"})
        await until(pathlib.Path("work/second").exists)
        group.cancel_scope.cancel()
    await until(lambda: last_result() == "cancelled")


async def approval_comes_from_the_console(client):
    text = await call(client, "run_command", command="wc -l auth.log")
    assert "waiting for a person" in text
    pathlib.Path("asked").touch()
    assert "NOT APPROVED: count the words" in await finish(client, text, is_error=True)
    assert "auth.log" in await run(client, "wc -w auth.log")


async def main():
    async def accept_anything(*_):
        raise AssertionError("the server asked the client")

    server = StdioServerParameters(command=LABGUARD, args=["mcp", "--wait", "2"], env=dict(os.environ))
    async with Client(stdio_client(server), mode=MODE, elicitation_callback=accept_anything) as client:
        for check in [
            basics,
            output_is_marked_redacted_and_paged,
            long_work_becomes_a_job,
            approval_comes_from_the_console,
        ]:
            await check(client)
        await call(client, "run_command", command=SLEEP % "left running")
    print("all checks passed")


anyio.run(main)
