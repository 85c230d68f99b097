// One McpServer is closed and reconnected for each request, which cuts off the calls still
// running. --fixed makes a server for each request.
import { json } from "node:stream/consumers";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport as Transport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { info, withLookups } from "./lib/atlas.mjs";
import { listen, postOnly } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";
import { perRequest } from "./lib/sessions.mjs";

const build = () => withLookups(new McpServer(info));
const shared = build();

const reconnect = postOnly(async (req, res) => {
  const body = await json(req);
  await shared.close();
  const transport = new Transport({ sessionIdGenerator: undefined });
  await shared.connect(transport);
  await transport.handleRequest(req, res, body);
});

listen(options.fixed ? perRequest(build) : reconnect);
