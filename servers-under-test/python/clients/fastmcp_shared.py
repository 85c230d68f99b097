"""Sound: callers share one fastmcp client, and each enters it for its own call.

On fastmcp 2.10.2, one that enters while the last is leaving hangs or loses its session.
"""

import asyncio
import random

from fastmcp import Client
from mcp.types import TextContent

from contract import TARGET, Arguments, run_calls

client = Client(TARGET)


async def call(tool: str, arguments: Arguments) -> str:
    await asyncio.sleep(random.uniform(0, 0.3))  # the caller's own work, such as asking a model
    async with client:
        content = (await client.call_tool(tool, arguments)).content
    return "".join(block.text for block in content if isinstance(block, TextContent))


asyncio.run(run_calls(call))
