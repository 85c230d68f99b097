"""The tools cache takes a new lock each time, so every cold caller fetches. --fixed shares one."""

import asyncio

from mcp import ClientSession

from connection import call_text, open_session
from contract import FIXED, Arguments, run_calls


class CachingClient:
    def __init__(self, session: ClientSession) -> None:
        self.session = session
        self.lock = asyncio.Lock()
        self.names: list[str] | None = None

    async def tool_names(self) -> list[str]:
        async with self.lock if FIXED else asyncio.Lock():
            if self.names is None:
                self.names = [tool.name for tool in (await self.session.list_tools()).tools]
            return self.names

    async def call(self, tool: str, arguments: Arguments) -> str:
        if tool not in await self.tool_names():
            raise LookupError(tool)
        return await call_text(self.session, tool, arguments)


async def main() -> None:
    async with open_session() as session:
        await run_calls(CachingClient(session).call)


asyncio.run(main())
