"""Connects to the target with mcp 1.x; holds no fault."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from contract import TARGET, Arguments


def open_streams() -> AbstractAsyncContextManager[tuple[Any, ...]]:
    if "://" in TARGET:
        return streamable_http_client(TARGET)
    return stdio_client(StdioServerParameters(command=TARGET))


@asynccontextmanager
async def open_session() -> AsyncIterator[ClientSession]:
    async with open_streams() as (reader, writer, *_), ClientSession(reader, writer) as session:
        await session.initialize()
        yield session


async def call_text(session: ClientSession, tool: str, arguments: Arguments) -> str:
    reply = await session.call_tool(tool, arguments)
    text = next(block.text for block in reply.content if block.type == "text")
    if reply.isError:
        raise RuntimeError(text)
    return text
