// Sound: a server and transport for each session, with progress on the caller's own stream.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { info, withLookups, withReport } from "./lib/atlas.mjs";
import { listen } from "./lib/http.mjs";
import { perSession } from "./lib/sessions.mjs";

listen(perSession(() => withReport(withLookups(new McpServer(info)))));
