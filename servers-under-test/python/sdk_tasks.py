"""Sound application code. On mcp 1.27.1 any session can read any other's tasks."""

import asyncio
import os
from typing import Any

import uvicorn
from mcp import types
from mcp.server.experimental.task_context import ServerTaskContext
from mcp.server.fastmcp.server import StreamableHTTPASGIApp
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.routing import Route

server: Server[Any, Any] = Server("archive")
server.experimental.enable_tasks()
SEARCH = types.Tool(
    name="search",
    inputSchema={
        "type": "object",
        "properties": {"words": {"type": "string"}},
        "required": ["words"],
    },
    annotations=types.ToolAnnotations(readOnlyHint=True),
    execution=types.ToolExecution(taskSupport="optional"),
)


async def tools() -> list[types.Tool]:
    return [SEARCH]


async def call(_: str, arguments: dict[str, Any]) -> types.CallToolResult | types.CreateTaskResult:
    async def search(_: ServerTaskContext | None = None) -> types.CallToolResult:
        await asyncio.sleep(0.02)
        text = f"3 letters mention {arguments['words']}"
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)])

    request = server.request_context.experimental
    return await request.run_task(search) if request.is_task else await search()


server.list_tools()(tools)  # type: ignore[no-untyped-call]
server.call_tool()(call)
sessions = StreamableHTTPSessionManager(server)
routes = [Route("/mcp", StreamableHTTPASGIApp(sessions))]
app = Starlette(routes=routes, lifespan=lambda _: sessions.run())
uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="warning")
