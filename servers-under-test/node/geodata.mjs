// Sound tools on mcp-framework 0.2.22, which offers each reply to every session, so sessions
// that use equal request ids get each other's answers. With --release 0.2.16, a new session
// destroys the one before. --fixed serves the same tools on the official SDK.
import { fileURLToPath } from "node:url";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { geocode, searchTypes } from "./geodata/lookups.mjs";
import { listen } from "./lib/http.mjs";
import { options, port } from "./lib/options.mjs";
import { loopbackOnly } from "./lib/published.mjs";
import { perSession } from "./lib/sessions.mjs";
import { readOnly, structured } from "./lib/tools.mjs";

const info = { name: "geodata", version: "1.0.0" };

async function startFramework() {
  const { MCPServer } = await import("./geodata/framework.mjs");
  loopbackOnly();
  await new MCPServer({
    ...info,
    basePath: fileURLToPath(new URL("geodata", import.meta.url)),
    transport: { type: "http-stream", options: { port: port(), responseMode: "stream" } },
  }).start();
}

function buildOnSdk() {
  const server = new McpServer(info);
  for (const { name, description, input, output, answer } of [geocode, searchTypes]) {
    const tool = { description, inputSchema: input, outputSchema: output, annotations: readOnly };
    server.registerTool(name, tool, async (args) => structured(await answer(args)));
  }
  return server;
}

if (options.fixed) listen(perSession(buildOnSdk));
else await startFramework();
