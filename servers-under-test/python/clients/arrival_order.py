"""Each reply goes to the caller that has waited longest, whatever its id. --fixed goes by id."""

import asyncio
import itertools
from typing import Any

from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCMessage, JSONRPCResponse

from connection import open_streams
from contract import FIXED, Arguments, run_calls


class RawClient:
    def __init__(self, writer: ObjectSendStream[SessionMessage]) -> None:
        self.writer = writer
        self.ids = itertools.count(1)
        self.waiting: dict[int | str, asyncio.Future[dict[str, Any]]] = {}

    async def dispatch(self, reader: ObjectReceiveStream[SessionMessage]) -> None:
        async for item in reader:
            if isinstance(reply := item.message.root, JSONRPCResponse):
                owner = reply.id if FIXED else next(iter(self.waiting))
                self.waiting.pop(owner).set_result(reply.result)

    async def send(self, **fields: object) -> None:
        message = JSONRPCMessage.model_validate({"jsonrpc": "2.0", **fields})
        await self.writer.send(SessionMessage(message))

    async def request(self, method: str, **params: object) -> dict[str, Any]:
        request_id = next(self.ids)
        reply = self.waiting[request_id] = asyncio.Future()
        await self.send(id=request_id, method=method, params=params)
        return await reply

    async def call(self, tool: str, arguments: Arguments) -> str:
        result = await self.request("tools/call", name=tool, arguments=arguments)
        return str(result["content"][0]["text"])


async def main() -> None:
    async with open_streams() as (reader, writer, *_):
        client = RawClient(writer)
        dispatcher = asyncio.create_task(client.dispatch(reader))
        info = {"name": "arrival-order", "version": "1"}
        await client.request(
            "initialize", protocolVersion="2025-11-25", capabilities={}, clientInfo=info
        )
        await client.send(method="notifications/initialized")
        await run_calls(client.call)
        dispatcher.cancel()


asyncio.run(main())
