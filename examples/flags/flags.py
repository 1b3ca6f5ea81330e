"""A Gaterook plugin that needs nothing but Python. It is an ordinary MCP server, so an SDK would do as well."""

import json
import os
import sys
import urllib.parse
import urllib.request
from typing import Any

FLAG = {"name": {"type": "string", "pattern": "^[a-z0-9_-]+$"}, "on": {"type": "boolean"}}
TOOLS = [
    {"name": "list_flags", "description": "List the feature flags", "inputSchema": {"type": "object"}},
    {
        "name": "set_flag",
        "description": "Turn a feature flag on or off",
        "inputSchema": {"type": "object", "properties": FLAG, "required": ["name", "on"]},
    },
]


def fetch(method: str, path: str, body: bytes | None = None) -> dict[str, Any]:
    headers = {"Authorization": f"Bearer {os.environ['FLAGS_TOKEN']}", "Content-Type": "application/json"}
    try:
        with urllib.request.urlopen(
            urllib.request.Request(os.environ["FLAGS_URL"] + path, body, headers, method=method)
        ) as answer:
            return {"content": [{"type": "text", "text": answer.read().decode()}]}
    except OSError as error:
        return {"content": [{"type": "text", "text": str(error)}], "isError": True}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    match request:
        case {"method": "initialize"}:
            about = {"name": "flags", "version": "1"}
            return {"result": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}}
        case {"method": "tools/list"}:
            return {"result": {"tools": TOOLS}}
        case {"method": "tools/call", "params": {"name": "list_flags"}}:
            return {"result": fetch("GET", "/flags")}
        case {"method": "tools/call", "params": {"name": "set_flag", "arguments": {"name": name, "on": on}}}:
            return {"result": fetch("PUT", f"/flags/{urllib.parse.quote(name)}", json.dumps({"on": on}).encode())}
    return {"error": {"code": -32601, "message": "There is no such method"}}


for line in sys.stdin:
    if "id" in (message := json.loads(line)):
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer(message)}), flush=True)
