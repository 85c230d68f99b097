"""What the harness asks of a client under test: read MCP_CALLS, print one line for each call."""

import argparse
import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from typing import Any

Arguments = dict[str, Any]

parser = argparse.ArgumentParser()
parser.add_argument("--fixed", action="store_true", help="run the sound twin")
parser.add_argument("--skip", action="store_true", help="lazy_start.py: return while starting")
parser.add_argument("target", help="a URL, or a program that speaks MCP on stdio")
options = parser.parse_args()
FIXED: bool = options.fixed
SKIP: bool = options.skip
TARGET: str = options.target


async def run_calls(call: Callable[[str, Arguments], Awaitable[str]]) -> None:
    """Runs the waves in order, and each wave's calls at once."""
    calls = json.loads(os.environ["MCP_CALLS"])

    async def one(index: int) -> None:
        try:
            outcome = {"result": await call(calls[index]["tool"], calls[index]["arguments"])}
        except (Exception, asyncio.CancelledError) as error:  # a closed session cancels its callers
            outcome = {"error": repr(error)}
        print(json.dumps({"index": index, **outcome}), flush=True)

    for wave in sorted({entry["wave"] for entry in calls}):
        await asyncio.gather(*(one(i) for i, entry in enumerate(calls) if entry["wave"] == wave))
