// The handler keeps its argument in a module variable across an await, so a reply has the right
// id and schema but a peer's content. --fixed uses the parameter.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { info, locate } from "./lib/atlas.mjs";
import { options } from "./lib/options.mjs";
import { io, position, structured } from "./lib/tools.mjs";

let current = "";

const server = new McpServer(info);
server.registerTool("locate", locate, async ({ place }) => {
  current = place;
  await io();
  return structured(position(options.fixed ? place : current));
});
await server.connect(new StdioServerTransport());
