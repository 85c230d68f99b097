"""The client starts on first use, so racing first callers each start it.

--skip is the tempting fix, returning while another caller starts it, which lets callers run
ahead of the connection. --fixed holds a lock until it has started.
"""

import asyncio
from contextlib import nullcontext

from mcp import ClientSession

from connection import call_text, open_session
from contract import FIXED, SKIP, Arguments, run_calls


class LazyClient:
    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self.tasks = tasks
        self.guard = asyncio.Lock() if FIXED else nullcontext()
        self.closing = asyncio.Event()
        self.starting = False
        self.session: ClientSession | None = None

    async def hold(self, ready: asyncio.Future[ClientSession]) -> None:
        """The SDK requires that the task which opens a session also closes it."""
        async with open_session() as session:
            await session.list_tools()
            ready.set_result(session)
            await self.closing.wait()

    async def start(self) -> None:
        async with self.guard:
            if self.session or (SKIP and self.starting):
                return
            self.starting = True
            ready: asyncio.Future[ClientSession] = asyncio.Future()
            self.tasks.create_task(self.hold(ready))
            self.session = await ready

    async def call(self, tool: str, arguments: Arguments) -> str:
        await self.start()
        if self.session is None:
            raise RuntimeError("not connected")
        return await call_text(self.session, tool, arguments)


async def main() -> None:
    async with asyncio.TaskGroup() as tasks:
        client = LazyClient(tasks)
        await run_calls(client.call)
        client.closing.set()


asyncio.run(main())
