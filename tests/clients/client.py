"""The official Python MCP client: read, propose a write, and wait for its outcome.

Usage: client.py MODE TARGET, where TARGET is JSON: {"url", "token"} or {"command", "args"}.
Each step is printed as a line of JSON.
"""

import asyncio
import json
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client
from mcp.types import TextContent

STATUS = "SELECT status FROM orders WHERE id = 1001"
SHIP = "UPDATE orders SET status = 'shipped' WHERE id = 1001"


def connect(mode: str, target: dict[str, Any]) -> Client:
    if "url" not in target:
        return Client(StdioServerParameters(**target), mode=mode)
    http = create_mcp_http_client({"Authorization": f"Bearer {target['token']}"})
    return Client(streamable_http_client(target["url"], http_client=http), mode=mode)


async def call(client: Client, tool: str, **arguments: str) -> Any:
    block = (await client.call_tool(tool, arguments)).content[0]
    assert isinstance(block, TextContent)
    print(block.text, flush=True)
    return json.loads(block.text)


async def main() -> None:
    async with connect(sys.argv[1], json.loads(sys.argv[2])) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        print(json.dumps({"version": client.protocol_version, "tools": tools}))
        await call(client, "sql_query", sql=STATUS)
        handle = (await call(client, "sql_execute", sql=SHIP))["handle"]
        # The test says when the request has been decided.
        await asyncio.to_thread(sys.stdin.readline)
        await call(client, "approval_status", handle=handle)
        await call(client, "sql_query", sql=STATUS)


asyncio.run(main())
