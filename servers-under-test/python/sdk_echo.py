"""Sound application code: any fault seen here belongs to the installed release of the SDK."""

import asyncio

from serve import Echo, Server, run

server = Server("sdk", log_level="WARNING")


@server.tool()
async def echo(token: str, delay_ms: int = 0) -> Echo:
    await asyncio.sleep(delay_ms / 1000)
    return Echo(token=token)


run(server)
