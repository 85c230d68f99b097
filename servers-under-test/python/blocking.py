"""An async tool makes a blocking call, which stalls every client. --fixed uses a thread."""

import asyncio
import time

from serve import FIXED, Echo, Server, run

server = Server("blocking-async", log_level="WARNING")


@server.tool()
async def echo(token: str, delay_ms: int = 0) -> Echo:
    if FIXED:
        await asyncio.to_thread(time.sleep, delay_ms / 1000)
    else:
        time.sleep(delay_ms / 1000)
    return Echo(token=token)


run(server)
