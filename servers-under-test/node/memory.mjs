// The reference server-memory rewrites its whole file on each change, so overlapping writes
// erase each other. --fixed runs its tools one at a time.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { options } from "./lib/options.mjs";
import { run } from "./lib/published.mjs";

/** The package exports nothing to wrap, so its handlers are caught as it registers them. */
function queueTools() {
  const register = McpServer.prototype.registerTool;
  /** @type {Promise<unknown>} */
  let last = Promise.resolve();
  McpServer.prototype.registerTool = function (name, tool, handler) {
    /** @param {unknown[]} args */
    const queued = (...args) => {
      const result = last.then(() => Reflect.apply(handler, undefined, args));
      last = result.catch(() => {});
      return result;
    };
    return Reflect.apply(register, this, [name, tool, queued]);
  };
}

const folder = mkdtempSync(join(tmpdir(), "server-memory-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
process.on("SIGTERM", () => process.exit());
process.env.MEMORY_FILE_PATH = join(folder, "memory.jsonl");

if (options.fixed) queueTools();
await run("@modelcontextprotocol/server-memory/dist/index.js");
