# What one would write without the harness: clients call `echo` at once until an answer is wrong.
import asyncio
import json
import sys
import time
from contextlib import AsyncExitStack

from mcp import Client

CALLERS = 8


async def main(url: str, give_up_after: float) -> dict[str, float]:
    started = time.monotonic()
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(Client(url)) for _ in range(CALLERS)]
        rounds = 0
        while time.monotonic() - started < give_up_after:
            rounds += 1
            texts = [f"round-{rounds}-caller-{caller}" for caller in range(CALLERS)]
            pairs = zip(clients, texts, strict=True)
            calls = (client.call_tool("echo", {"text": text}) for client, text in pairs)
            results = await asyncio.gather(*calls)
            answers = zip(texts, results, strict=True)
            if any(text not in str(result.content) for text, result in answers):
                return {"rounds": rounds, "seconds": time.monotonic() - started}
    return {}


print(json.dumps(asyncio.run(main(sys.argv[1], float(sys.argv[2])))))
