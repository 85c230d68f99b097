"""The lifespan opens and closes an upstream that all sessions share.

mcp 1.x runs the lifespan for each session, so the first to end closes it for everyone.
mcp 2.x runs it once, which makes the same code sound.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace

from serve import Echo, Server, run

upstream = SimpleNamespace(open=False)


@asynccontextmanager
async def lifespan(_server: Server) -> AsyncIterator[None]:
    upstream.open = True
    try:
        yield
    finally:
        upstream.open = False


server = Server("shared-upstream", log_level="WARNING", lifespan=lifespan)


@server.tool()
async def echo(token: str, delay_ms: int = 0) -> Echo:
    await asyncio.sleep(delay_ms / 1000)
    if not upstream.open:
        raise RuntimeError("upstream is closed")
    return Echo(token=token)


run(server)
