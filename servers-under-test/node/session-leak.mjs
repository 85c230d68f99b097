// Every session subscribes to a process-wide emitter, so its cache outlives it.
// --fixed unsubscribes when the session closes.
import { EventEmitter } from "node:events";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { info, withLookups } from "./lib/atlas.mjs";
import { listen } from "./lib/http.mjs";
import { options } from "./lib/options.mjs";
import { perSession } from "./lib/sessions.mjs";

const updates = new EventEmitter().setMaxListeners(0);

function build() {
  const cache = Array.from({ length: 64 * 1024 }, Math.random);
  const reset = () => cache.fill(0);
  updates.on("reset", reset);
  const server = withLookups(new McpServer(info));
  if (options.fixed) server.server.onclose = () => updates.off("reset", reset);
  return server;
}

listen(perSession(build));

// Left to itself, V8 lets garbage pile up for thousands of sessions, which looks like a leak.
// Under node --expose-gc, the twins differ only in what they keep.
if (globalThis.gc) setInterval(globalThis.gc, 250);
