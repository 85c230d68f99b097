// The sessions are sound, but the handler keeps its arguments in a module variable across an
// await. Its tool has no annotations and answers in timestamped text. --fixed uses the parameter.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { z } from "zod";
import { listen } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";
import { perSession } from "./lib/sessions.mjs";
import { hash, io, plain } from "./lib/tools.mjs";

const getParcel = { description: "Where a parcel is", inputSchema: { reference: z.string() } };
let current = { reference: "" };

function build() {
  const server = new McpServer({ name: "parcels", version: "1.0.0" });
  server.registerTool("get_parcel", getParcel, async (args) => {
    current = args;
    await io();
    const { reference } = options.fixed ? args : current;
    const now = new Date().toISOString();
    return plain(`Parcel ${reference} is at depot ${hash(reference) % 500} (as of ${now})`);
  });
  return server;
}

listen(perSession(build));
