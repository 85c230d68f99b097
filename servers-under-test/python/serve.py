"""Builds and runs a server on the official SDK, the same way on mcp 1.x and 2.x."""

import argparse
import os
from importlib.metadata import version

from pydantic import BaseModel

SDK2 = version("mcp").startswith("2.")
if SDK2:
    from mcp.server.mcpserver import MCPServer as Server
else:
    from mcp.server.fastmcp import FastMCP as Server

__all__ = ["FIXED", "Echo", "Server", "run"]

parser = argparse.ArgumentParser(description="Serves Streamable HTTP on 127.0.0.1:$PORT/mcp.")
parser.add_argument("--fixed", action="store_true", help="run the sound twin")
parser.add_argument("--sse", action="store_true", help="serve HTTP+SSE on /sse instead")
parser.add_argument("--stdio", action="store_true", help="serve stdio instead")
options = parser.parse_args()
FIXED: bool = options.fixed


class Echo(BaseModel):
    token: str


def run(server: Server) -> None:
    if options.stdio:
        server.run("stdio")
        return
    host, port = "127.0.0.1", int(os.environ["PORT"])
    if SDK2:
        if options.sse:
            server.run("sse", host=host, port=port)
        else:
            server.run("streamable-http", host=host, port=port)
    else:
        server.settings.host, server.settings.port = host, port
        server.run("sse" if options.sse else "streamable-http")
