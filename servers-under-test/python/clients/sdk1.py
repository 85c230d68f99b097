"""Sound: the official 1.x client, with every call on one session."""

import asyncio
from functools import partial

from connection import call_text, open_session
from contract import run_calls


async def main() -> None:
    async with open_session() as session:
        await run_calls(partial(call_text, session))


asyncio.run(main())
