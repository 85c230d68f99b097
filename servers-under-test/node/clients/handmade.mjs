// A client on plain fetch, with the fault that its first argument names. Any other word gives the sound twin.
import { setTimeout as sleep } from "node:timers/promises";

const [fault, target] = process.argv.slice(2);
/** @type {{ tool: string, arguments: object, wave: number }[]} */
const calls = JSON.parse(process.env.MCP_CALLS ?? "[]");
/** @type {Record<string, string>} */
const headers = { "content-type": "application/json", accept: "application/json, text/event-stream" };
let lastId = 0;
let latestCall = 0;
let running = 0;
/** @type {(() => void)[]} */
const waiting = [];

/** @param {string} method @param {object} params @returns {Promise<string>} */
async function request(method, params) {
  const id = fault === "reuses-ids" ? 1 : ++lastId;
  const body = JSON.stringify({ jsonrpc: "2.0", id, method, params });
  const response = await fetch(target, { method: "POST", headers, body });
  headers["mcp-session-id"] ??= response.headers.get("mcp-session-id") ?? "";
  return response.text();
}

/** @param {number} index @returns {Promise<string>} */
async function call(index) {
  const params = { name: calls[index].tool, arguments: calls[index].arguments };
  if (fault === "refuses-overlap" && running >= 4) throw new Error("the connection is in use");
  running += 1;
  latestCall = index;
  const reply = request("tools/call", params).finally(() => (running -= 1));
  if (fault === "resends" && !(await Promise.race([reply, sleep(300)]))) void request("tools/call", params);
  const evicted = new Promise((_, reject) => waiting.push(() => reject(new Error("evicted"))));
  if (fault === "evicts" && running > 4) setTimeout(waiting[waiting.length - 5], 20);
  const events = await Promise.race([reply, evicted]);
  if (fault === "drops-replies" && latestCall !== index) throw new Error("no caller was waiting");
  return JSON.parse(events.slice(events.indexOf("{"))).result.content[0].text;
}

/** @type {Promise<void> | undefined} */
let leaving;

/** Callers come one after another, and the last to finish tidies up. @param {number} index */
async function visit(index) {
  await sleep((index % 8) * 20);
  if (leaving && fault === "refuses-while-leaving") throw new Error("the client is closing");
  await leaving;
  const result = await call(index);
  if (running === 0) await (leaving = sleep(60).then(() => (leaving = undefined)));
  return result;
}

/** @param {number} index */
async function print(index) {
  const outcome = await (fault.endsWith("-while-leaving") ? visit(index) : call(index)).then(
    (result) => ({ result }),
    (error) => ({ error: String(error) }),
  );
  console.log(fault === "prints-prose" ? `call ${index} is done` : JSON.stringify({ index, ...outcome }));
}

const clientInfo = { name: "handmade", version: "1.0.0" };
await request("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo });
for (const wave of new Set(calls.map((entry) => entry.wave))) {
  const indexes = [...calls.keys()].filter((index) => calls[index].wave === wave);
  if (fault === "one-at-a-time") for (const index of indexes) await print(index);
  else await Promise.all(indexes.map(print));
}
