// One stateless transport serves every client, so equal request ids share a reply slot
// (CVE-2026-25536). --fixed makes one for each request; --json replies with JSON, not SSE.
import { McpServer } from "sdk-1.25.3/server/mcp.js";
import { StreamableHTTPServerTransport as Transport } from "sdk-1.25.3/server/streamableHttp.js";
import { info, withLookups } from "./lib/atlas.mjs";
import { listen, postOnly } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";

async function connect() {
  const transport = new Transport({
    sessionIdGenerator: undefined,
    enableJsonResponse: options.json,
  });
  await withLookups(new McpServer(info)).connect(transport);
  return transport;
}

const shared = await connect();
listen(
  postOnly(async (req, res) => {
    const transport = options.fixed ? await connect() : shared;
    await transport.handleRequest(req, res);
  }),
);
