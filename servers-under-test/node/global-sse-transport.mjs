// HTTP+SSE with a single transport variable, so every reply goes to the client that connected
// last. --fixed looks the transport up by session id.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { info, withLookups } from "./lib/atlas.mjs";
import { listen, refuse } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";

/** @type {Map<string | null, SSEServerTransport>} */
const open = new Map();
/** @type {SSEServerTransport | undefined} */
let newest;

listen((req, res) => {
  const { pathname, searchParams } = new URL(req.url ?? "/", "http://localhost");
  if (req.method === "GET" && pathname === "/sse") {
    const transport = (newest = new SSEServerTransport("/messages", res));
    open.set(transport.sessionId, transport);
    res.on("close", () => open.delete(transport.sessionId));
    return withLookups(new McpServer(info)).connect(transport);
  }
  const transport = options.fixed ? open.get(searchParams.get("sessionId")) : newest;
  if (!transport || pathname !== "/messages") return refuse(res, 404, "not found");
  return transport.handlePostMessage(req, res);
});
