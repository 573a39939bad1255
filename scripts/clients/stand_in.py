"""A model that speaks three providers' protocols. It runs two commands through labguard, and then stops."""

import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
# The second finds its line only if labguard puts the real value in.
COMMANDS = ["cat app.conf", "grep -H SECRET_1 app.conf"]
# Codex gives its own models this one tool, whose JavaScript calls the others.
SCRIPT_TOOL = "functions.exec"


def offered(tools: list[Json], prefix: str = "") -> list[str]:
    names: list[str] = []
    for tool in tools:
        if "functionDeclarations" in tool:
            names += offered(tool["functionDeclarations"])
        elif "tools" in tool:
            names += offered(tool["tools"], tool["name"] + ".")
        else:
            names.append(prefix + (tool.get("name") or tool["type"]))
    return names


def anthropic(tool: str | None, arguments: Json, number: int) -> list[Json]:
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"m{number}", "type": "message", "role": "assistant", "content": [], "usage": usage}
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": "Done."}
    if tool:
        block = {"type": "tool_use", "id": f"call{number}", "name": tool, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    return [
        {"type": "message_start", "message": message | {"model": "stand-in"}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if tool else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai(tool: str | None, arguments: Json, number: int) -> list[Json]:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if tool == SCRIPT_TOOL:
        script = 'text(ALL_TOOLS.map(it => `nested:${it.name};`).join(""));'
        patch = "*** Begin Patch\n*** Add File: patched\n+x\n*** End Patch"
        script += f"try {{ text(await tools.apply_patch({json.dumps(patch)})) }} catch (error) {{ text(error) }};"
        script += f"text(await tools.mcp__labguard__run_command({json.dumps(arguments)}))"
        item = {"type": "custom_tool_call", "call_id": f"call{number}", "name": "exec", "input": script}
    elif tool:
        namespace, _, name = tool.rpartition(".")
        item = {"type": "function_call", "call_id": f"call{number}", "name": name, "arguments": json.dumps(arguments)}
        item |= {"namespace": namespace} if namespace else {}
    return [
        {"type": "response.created", "response": {"id": f"r{number}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"r{number}"}},
    ]


def google(tool: str | None, arguments: Json, _: int) -> list[Json]:
    call = {"name": tool, "args": arguments | {"wait_for_previous": True}}
    part = {"functionCall": call} if tool else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


class StandIn(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = ""
        self.tools: set[str] = set()
        self.calls = 0


class Handler(BaseHTTPRequestHandler):
    server: StandIn

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        model = self.server
        model.received += body
        request = json.loads(body)
        tools = offered([tool for part in [request, *request.get("input", [])] for tool in part.get("tools", [])])
        model.tools.update(tools, re.findall(r"nested:(\w+);", body))
        ways = [name for name in tools if name.endswith("run_command") or name == SCRIPT_TOOL]
        tool = ways[0] if ways and model.calls < len(COMMANDS) else None
        arguments = {"command": COMMANDS[model.calls]} if tool else {}
        model.calls += bool(tool)
        protocol = anthropic if "/messages" in self.path else openai if "/responses" in self.path else google
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in protocol(tool, arguments, model.calls):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass
