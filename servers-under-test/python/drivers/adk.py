"""Drives Google ADK, with a toolset for each runner: mcp-crosstalk client -- python adk.py"""

import asyncio
import json
import os
import sys
from collections.abc import AsyncGenerator, Callable

# Read on import: no probing for cloud credentials, and no telemetry.
os.environ.update(NO_GCE_CHECK="true", OTEL_SDK_DISABLED="true")
os.environ["GOOGLE_API_USE_CLIENT_CERTIFICATE"] = "false"

from google.adk.agents import LlmAgent
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_request import LlmRequest
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools.mcp_tool import (
    McpToolset,
    StdioConnectionParams,
    StreamableHTTPConnectionParams,
)
from google.genai.types import ModelContent, Part
from mcp import StdioServerParameters

TARGET, CALLS = sys.argv[-1], json.loads(os.environ["MCP_CALLS"])


class Scripted(BaseLlm):
    """Stands in for a model: makes the call whose index it is told, then ends the turn."""

    async def generate_content_async(
        self, llm_request: LlmRequest, stream: bool = False
    ) -> AsyncGenerator[LlmResponse, None]:
        part = Part(text="done")
        if index := (llm_request.contents[-1].parts or [])[0].text:
            entry = CALLS[int(index)]
            part = Part.from_function_call(name=entry["tool"], args=entry["arguments"])
        yield LlmResponse(content=ModelContent(part))


def new_toolset() -> McpToolset:
    if "://" in TARGET:
        return McpToolset(connection_params=StreamableHTTPConnectionParams(url=TARGET))
    program = StdioServerParameters(command=TARGET)
    return McpToolset(connection_params=StdioConnectionParams(server_params=program))


async def call(toolset: McpToolset, index: int) -> None:
    agent = LlmAgent(name="caller", model=Scripted(model="scripted"), tools=[toolset])
    try:
        async with InMemoryRunner(agent) as runner:
            events = await runner.run_debug(str(index), quiet=True)
        [reply] = [r.response or {} for event in events for r in event.get_function_responses()]
        outcome = reply if "error" in reply else {"result": reply["content"][0]["text"]}
    except (Exception, asyncio.CancelledError) as error:  # a closed session cancels its callers
        outcome = {"error": repr(error)}
    print(json.dumps({"index": index, **outcome}), flush=True)


async def main(toolset: Callable[[], McpToolset]) -> None:
    for wave in sorted({entry["wave"] for entry in CALLS}):
        await asyncio.gather(
            *(call(toolset(), i) for i, c in enumerate(CALLS) if c["wave"] == wave)
        )


if __name__ == "__main__":
    asyncio.run(main(new_toolset))
