// HTTP plumbing shared by the servers; holds no fault.
import { createServer } from "node:http";
import { port } from "./options.mjs";

/** @import { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from "node:http" */
/** @typedef {(req: IncomingMessage, res: ServerResponse) => unknown} Route */

/** @param {Route} route */
export function listen(route) {
  createServer(async (req, res) => {
    try {
      await route(req, res);
    } catch (error) {
      if (!res.headersSent) refuse(res, 500, String(error));
    }
  }).listen(port(), "127.0.0.1");
}

/**
 * @param {ServerResponse} res
 * @param {number} status
 * @param {string} message
 * @param {OutgoingHttpHeaders} headers
 */
export function refuse(res, status, message, headers = {}) {
  res.writeHead(status, { "content-type": "application/json", ...headers });
  res.end(JSON.stringify({ jsonrpc: "2.0", id: null, error: { code: -32000, message } }));
}

/** @type {(route: Route) => Route} */
export const postOnly = (route) => (req, res) =>
  req.method === "POST" ? route(req, res) : refuse(res, 405, "POST only", { allow: "POST" });
