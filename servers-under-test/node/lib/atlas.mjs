// Sound tools for the servers whose fault lies in how they are wired to a transport.
import { z } from "zod";
import { hash, io, plain, position, readOnly, structured } from "./tools.mjs";

/** @import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js" */
/** @typedef {McpServer | import("sdk-1.25.3/server/mcp.js").McpServer} AnyRelease */

export const info = { name: "atlas", version: "1.0.0" };

export const locate = {
  description: "Coordinates of a place",
  inputSchema: { place: z.string() },
  outputSchema: { lon: z.number(), lat: z.number() },
  annotations: readOnly,
};

const findLayers = {
  description: "Map layers matching a query",
  inputSchema: { query: z.string() },
  outputSchema: { layers: z.array(z.string()) },
  annotations: readOnly,
};

const buildReport = {
  description: "Report on a topic",
  inputSchema: { topic: z.string() },
  annotations: readOnly,
};

/**
 * Adds two lookups. Neither repeats its input, so only calibration tells whose answer is whose.
 * @template {AnyRelease} Server
 * @param {Server} server
 */
export function withLookups(server) {
  const tools = /** @type {McpServer} */ (server);
  tools.registerTool("locate", locate, async ({ place }) => {
    await io();
    return structured(position(place));
  });
  tools.registerTool("find_layers", findLayers, async ({ query }) => {
    await io();
    return structured({ layers: [0, 1].map((rank) => `layer-${hash(rank + query) % 1e6}`) });
  });
  return server;
}

/**
 * Adds a tool that reports progress when the caller asks for it.
 * @template {AnyRelease} Server
 * @param {Server} server
 */
export function withReport(server) {
  const tools = /** @type {McpServer} */ (server);
  tools.registerTool("build_report", buildReport, async ({ topic }, extra) => {
    const progressToken = extra._meta?.progressToken;
    for (const progress of [1, 2]) {
      await io();
      if (progressToken === undefined) continue;
      const params = { progressToken, progress, total: 2, message: `reading about ${topic}` };
      // Progress that cannot be delivered must not fail the call.
      await extra.sendNotification({ method: "notifications/progress", params }).catch(() => {});
    }
    return plain(`Report on ${topic}: ${hash(topic) % 900} sources`);
  });
  return server;
}
