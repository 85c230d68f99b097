"""Racing first calls each connect, and close the backend before theirs. --fixed takes a lock."""

import asyncio
from contextlib import nullcontext
from types import SimpleNamespace

from serve import FIXED, Echo, Server, run

server = Server("lazy-init", log_level="WARNING")
guard = asyncio.Lock() if FIXED else nullcontext()
backend: SimpleNamespace | None = None


async def get_backend() -> SimpleNamespace:
    global backend
    async with guard:
        if backend is None:
            await asyncio.sleep(0.1)  # connecting
            if backend is not None:
                backend.open = False
            backend = SimpleNamespace(open=True)
        return backend


@server.tool()
async def echo(token: str, delay_ms: int = 0) -> Echo:
    mine = await get_backend()
    await asyncio.sleep(0.02 + delay_ms / 1000)  # querying
    if not mine.open:
        raise RuntimeError("backend is closed")
    return Echo(token=token)


run(server)
