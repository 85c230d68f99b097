"""Sound: it lists the tools before every call, cold or warm, which is no stampede."""

import asyncio

from connection import call_text, open_session
from contract import Arguments, run_calls


async def main() -> None:
    async with open_session() as session:

        async def call(tool: str, arguments: Arguments) -> str:
            await session.list_tools()
            return await call_text(session, tool, arguments)

        await run_calls(call)


asyncio.run(main())
