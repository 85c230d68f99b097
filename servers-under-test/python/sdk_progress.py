"""Sound application code. On mcp 1.10.1, progress for a caller that has left ends every session."""

import asyncio

from serve import SDK2, Echo, Server, run

if SDK2:
    from mcp.server.mcpserver import Context
else:
    from mcp.server.fastmcp import Context

server = Server("sdk", log_level="WARNING")


@server.tool()
async def echo(token: str, context: Context) -> Echo:
    for step in (1, 2):
        await asyncio.sleep(0.05)
        await context.report_progress(step, 2)
    return Echo(token=token)


run(server)
