"""Drives langchain-mcp-adapters: mcp-crosstalk client -- python langchain_adapters.py"""

import asyncio
import json
import os
import sys

from langchain_core.tools import BaseTool
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.sessions import Connection
from langsmith import tracing_context

TARGET, CALLS = sys.argv[-1], json.loads(os.environ["MCP_CALLS"])


async def call(tools: dict[str, BaseTool], index: int) -> None:
    try:
        blocks = await tools[CALLS[index]["tool"]].ainvoke(CALLS[index]["arguments"])
        outcome = {"result": blocks[0]["text"]}
    except Exception as error:
        outcome = {"error": repr(error)}
    print(json.dumps({"index": index, **outcome}), flush=True)


async def main() -> None:
    http: Connection = {"transport": "streamable_http", "url": TARGET}
    stdio: Connection = {"transport": "stdio", "command": TARGET, "args": []}
    client = MultiServerMCPClient({"server": http if "://" in TARGET else stdio})
    tools = {tool.name: tool for tool in await client.get_tools()}
    for wave in sorted({entry["wave"] for entry in CALLS}):
        await asyncio.gather(*(call(tools, i) for i, c in enumerate(CALLS) if c["wave"] == wave))


with tracing_context(enabled=False):  # keeps test calls out of your traces
    asyncio.run(main())
