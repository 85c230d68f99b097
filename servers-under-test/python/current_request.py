"""One "current request" object is read after an await. --fixed makes one for each call."""

import asyncio
from types import SimpleNamespace

from serve import FIXED, Echo, Server, run

server = Server("current-request", log_level="WARNING")
shared = SimpleNamespace()


@server.tool()
async def echo(token: str, delay_ms: int = 0) -> Echo:
    current = SimpleNamespace() if FIXED else shared
    current.token = token
    await asyncio.sleep(delay_ms / 1000)
    return Echo(token=current.token)


run(server)
