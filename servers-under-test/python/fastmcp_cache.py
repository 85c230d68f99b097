"""Sound application code. On fastmcp 3.2.4 the response cache ignores who asks."""

import asyncio
import os

# Read on import; otherwise fastmcp asks the network for its latest release.
os.environ["FASTMCP_CHECK_FOR_UPDATES"] = "off"

from fastmcp import FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp.server.dependencies import get_access_token
from fastmcp.server.middleware.caching import ResponseCachingMiddleware

users = {f"token-{name}": {"client_id": f"user-{name}", "scopes": []} for name in ("one", "two")}
server: FastMCP[None] = FastMCP(
    "mail", auth=StaticTokenVerifier(users), middleware=[ResponseCachingMiddleware()]
)


@server.tool(annotations={"readOnlyHint": True})
async def search_mail(words: str) -> dict[str, str]:
    await asyncio.sleep(0.01)
    token = get_access_token()
    return {"mailbox": token.client_id if token else "", "words": words}


port = int(os.environ["PORT"])
server.run("http", host="127.0.0.1", port=port, log_level="warning", show_banner=False)
