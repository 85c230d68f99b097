// When the very first calls overlap, each loads the depots, which then hold duplicates for good.
// With --fixed they all wait for one load.
import { setTimeout as sleep } from "node:timers/promises";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { z } from "zod";
import { listen } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";
import { perSession } from "./lib/sessions.mjs";
import { hash, readOnly, structured } from "./lib/tools.mjs";

const stockLevel = {
  description: "Units held across all depots",
  inputSchema: { item: z.string() },
  outputSchema: { units: z.number() },
  annotations: readOnly,
};

/** @type {string[]} */
const depots = [];
/** @type {Promise<void> | undefined} */
let loading;

async function load() {
  if (depots.length > 0) return;
  await sleep(50);
  depots.push("north", "south", "west");
}

function build() {
  const server = new McpServer({ name: "stock", version: "1.0.0" });
  server.registerTool("stock_level", stockLevel, async ({ item }) => {
    await (options.fixed ? (loading ??= load()) : load());
    return structured({
      units: depots.reduce((sum, depot) => sum + (hash(depot + item) % 1e4), 0),
    });
  });
  return server;
}

listen(perSession(build));
