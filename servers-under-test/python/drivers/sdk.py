"""Drives the official Python SDK 2: mcp-crosstalk client -- python sdk.py"""

import asyncio
import json
import os
import sys

from mcp import Client, StdioServerParameters

TARGET, CALLS = sys.argv[-1], json.loads(os.environ["MCP_CALLS"])


async def call(client: Client, index: int) -> None:
    try:
        reply = await client.call_tool(CALLS[index]["tool"], CALLS[index]["arguments"])
        text = next(block.text for block in reply.content if block.type == "text")
        outcome = {"error" if reply.is_error else "result": text}
    except Exception as error:
        outcome = {"error": repr(error)}
    print(json.dumps({"index": index, **outcome}), flush=True)


async def main() -> None:
    server = TARGET if "://" in TARGET else StdioServerParameters(command=TARGET)
    keep_open = "--keep-open" in sys.argv
    async with Client(server, keep_open_on_network_error=keep_open) as client:
        for wave in sorted({entry["wave"] for entry in CALLS}):
            await asyncio.gather(
                *(call(client, i) for i, c in enumerate(CALLS) if c["wave"] == wave)
            )


asyncio.run(main())
