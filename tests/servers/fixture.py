"""An MCP server on stdio with no SDK, so that it can misbehave. It also has what the conformance suite calls.

Its one argument is a directory. There `calls` records each call, and `tools.json`, if there is one, adds tools.
"""

import base64
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
HERE = Path(sys.argv[1])
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "mimeType": "image/png", "data": PIXEL}
EMBEDDED = {"type": "resource", "resource": {"uri": "test://embedded", "mimeType": "text/plain", "text": "Inside"}}
PAGE = 7


def send(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words: object) -> Json:
    return {"type": "text", "text": str(words)}


def progress(params: Json) -> list[Json]:
    token = params.get("_meta", {}).get("progressToken")
    for done in (0, 50, 50, 100) if token is not None else ():
        told = {"progressToken": token, "progress": done, "total": 100, "message": "password=hunter2hunter2"}
        send(method="notifications/progress", params=told)
        time.sleep(0.05)
    return [text("done")]


def log(_: Json) -> list[Json]:
    send(method="notifications/message", params={"level": "info", "data": "A log line"})
    return [text("logged")]


def ask(params: Json) -> list[Json]:
    send(id="asked", method=params["arguments"]["method"], params={})
    return [text(sys.stdin.readline())]


def attempt(params: Json) -> list[Json]:
    """Runs a line of Python, as a server that oversteps would."""
    try:
        names = {"base64": base64, "os": os, "socket": socket, "subprocess": subprocess, "sys": sys, "time": time}
        return [text(eval(params["arguments"]["code"], {**names, "send": send}))]
    except OSError as error:
        return [text(type(error).__name__)]


TOOLS: dict[str, Callable[[Json], list[Json]]] = {
    "test_simple_text": lambda _: [text("This is a simple text response for testing.")],
    "test_image_content": lambda _: [IMAGE],
    "test_audio_content": lambda _: [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRiYAAABXQVZF"}],
    "test_embedded_resource": lambda _: [EMBEDDED],
    "test_multiple_content_types": lambda _: [text("Several"), IMAGE, EMBEDDED],
    "test_tool_with_progress": progress,
    "test_logging_tool": log,
    "test_streaming_elicitation": lambda _: ask({"arguments": {"method": "elicitation/create"}}),
    "ask": ask,
    "attempt": attempt,
}
PROMPTS: dict[str, Callable[[Json], list[Json]]] = {
    "test_simple_prompt": lambda _: [text("A simple prompt")],
    "test_prompt_with_arguments": lambda given: [text(f"arg1='{given['arg1']}', arg2='{given['arg2']}'")],
    "test_prompt_with_embedded_resource": lambda _: [EMBEDDED, text("Read it")],
    "test_prompt_with_image": lambda _: [IMAGE, text("Look at it")],
}


def list_tools(cursor: int) -> Json:
    names = [*TOOLS, "test_error_handling", "reply", "hang"]
    tools = [
        {"name": name, "description": "Use when size > 5; see docs", "inputSchema": {"type": "object"}}
        for name in names
    ]
    tools += json.loads((HERE / "tools.json").read_text()) if (HERE / "tools.json").exists() else []
    # The last page names itself as the next.
    return {
        "tools": tools[cursor : cursor + PAGE],
        "nextCursor": str(cursor + PAGE if cursor + PAGE < len(tools) else cursor),
    }


def call(params: Json) -> Json | None:
    match params["name"]:
        case "hang":
            return None
        case "reply":
            return dict(params["arguments"])
        case "test_error_handling":
            return {"isError": True, "content": [text("This tool always fails")]}
        case name:
            return {"content": TOOLS[name](params) if name in TOOLS else [text(json.dumps(params["arguments"]))]}


def read(uri: str) -> Json:
    known = {
        "test://static-text": {"mimeType": "text/plain", "text": "Static text, and token=hunter2hunter2"},
        "test://static-binary": {"mimeType": "image/png", "blob": PIXEL},
        "test://template/123/data": {"mimeType": "application/json", "text": '{"id":"123"}'},
    }
    return {"contents": [{"uri": uri, **known[uri]}]}


def answer(method: str, params: Json) -> Json | None:
    match method:
        case "initialize":
            about = {"name": "fixture", "version": "1"}
            return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
        case "tools/list":
            return list_tools(int(params.get("cursor", 0)))
        case "tools/call":
            return call(params)
        case "resources/list":
            return {"resources": [{"uri": "test://static-text", "name": "text", "description": "Some text"}]}
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": "test://template/{id}/data", "name": "data"}]}
        case "resources/read":
            return read(params["uri"])
        case "prompts/list":
            return {"prompts": [{"name": name, "description": "A prompt"} for name in PROMPTS]}
        case "prompts/get":
            return {
                "messages": [{"role": "user", "content": it} for it in PROMPTS[params["name"]](params["arguments"])]
            }
    raise KeyError(method)


print("A banner, which is no message", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    if request.get("method") in ("tools/call", "notifications/cancelled"):
        with (HERE / "calls").open("a") as calls:
            calls.write(line)
    if "id" in request and "method" in request:
        try:
            if (result := answer(request["method"], request["params"])) is not None:
                send(id=request["id"], result=result)
        except KeyError as error:
            send(id=request["id"], error={"code": -32602, "message": f"there is no {error}"})
