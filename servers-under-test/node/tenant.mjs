// The caller's identity is kept in a module variable, so whoami can name another tenant.
// With --fixed, each request's server closes over its own caller.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { z } from "zod";
import { listen, refuse } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";
import { perRequest } from "./lib/sessions.mjs";
import { io, readOnly, structured } from "./lib/tools.mjs";

const users = new Map([
  ["Bearer token-one", "alice"],
  ["Bearer token-two", "bob"],
]);
const whoami = {
  description: "The signed-in user",
  outputSchema: { user: z.string() },
  annotations: readOnly,
};

/** @param {import("node:http").IncomingMessage} req */
const userOf = (req) => users.get(req.headers.authorization ?? "");

/** @type {string | undefined} */
let current;

const route = perRequest((req) => {
  const server = new McpServer({ name: "accounts", version: "1.0.0" });
  server.registerTool("whoami", whoami, async () => {
    await io();
    return structured({ user: options.fixed ? userOf(req) : current });
  });
  return server;
});

listen((req, res) => {
  if (!userOf(req)) return refuse(res, 401, "unknown token", { "www-authenticate": "Bearer" });
  current = userOf(req);
  return route(req, res);
});
