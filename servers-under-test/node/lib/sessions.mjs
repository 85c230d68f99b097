// The two sound ways to serve Streamable HTTP on the official SDK.
import { randomUUID } from "node:crypto";
import { StreamableHTTPServerTransport as Transport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { postOnly, refuse } from "./http.mjs";

/** @import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js" */
/** @import { Route } from "./http.mjs" */
/** @typedef {(req: import("node:http").IncomingMessage) => McpServer} Build */

/**
 * A new server and transport for every POST.
 * @param {Build} build
 * @returns {Route}
 */
export function perRequest(build) {
  return postOnly(async (req, res) => {
    const transport = new Transport({ sessionIdGenerator: undefined });
    res.on("close", () => transport.close());
    await build(req).connect(transport);
    // Express has already read the body.
    await transport.handleRequest(req, res, "body" in req ? req.body : undefined);
  });
}

/**
 * A new server and transport for every session.
 * @param {Build} build
 * @returns {Route}
 */
export function perSession(build) {
  /** @type {Map<string, Transport>} */
  const open = new Map();
  return async (req, res) => {
    const id = req.headers["mcp-session-id"];
    if (typeof id === "string") {
      const known = open.get(id);
      return known ? known.handleRequest(req, res) : refuse(res, 404, "unknown session");
    }
    /** @type {Transport} */
    const transport = new Transport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (created) => void open.set(created, transport),
      onsessionclosed: (ended) => void open.delete(ended),
    });
    await build(req).connect(transport);
    await transport.handleRequest(req, res);
  };
}
