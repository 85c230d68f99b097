// One McpServer sits behind a transport per request: results arrive intact, but progress goes
// to the newest caller. --fixed makes a server for each request too.
import { json } from "node:stream/consumers";
import { McpServer } from "sdk-1.25.3/server/mcp.js";
import { StreamableHTTPServerTransport as Transport } from "sdk-1.25.3/server/streamableHttp.js";
import { info, withReport } from "./lib/atlas.mjs";
import { listen, postOnly } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";

const build = () => withReport(new McpServer(info));
const shared = build();

listen(
  postOnly(async (req, res) => {
    const body = await json(req);
    const transport = new Transport({ sessionIdGenerator: undefined });
    await (options.fixed ? build() : shared).connect(transport);
    await transport.handleRequest(req, res, body);
  }),
);
