// A stdio client whose cold callers run ahead of the handshake, or each repeat it. Any other word gives the sound twin.
import { spawn } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { createInterface } from "node:readline";

const [fault, target] = process.argv.slice(2);
/** @type {{ tool: string, arguments: object, wave: number }[]} */
const calls = JSON.parse(process.env.MCP_CALLS ?? "[]");
const { stdin, stdout } = spawn(target);
const replies = new EventEmitter();
createInterface(stdout).on("line", (line) => replies.emit(`${JSON.parse(line).id}`, JSON.parse(line)));
let lastId = 0;
let isReady = false;
/** @type {Promise<unknown> | undefined} */
let handshake;

/** @param {string} method @param {object} params */
async function request(method, params) {
  stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id: ++lastId, method, params })}\n`);
  return (await once(replies, `${lastId}`))[0];
}

/** @param {number} index */
async function print(index) {
  const isFirst = !handshake;
  if (isFirst || (fault === "repeats" && !isReady)) {
    const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "handmade", version: "1" } };
    handshake = request("initialize", params).then(() => (isReady = true));
  }
  if (isFirst || fault !== "runs-ahead") await handshake;
  const { result, error } = await request("tools/call", { name: calls[index].tool, arguments: calls[index].arguments });
  console.log(JSON.stringify({ index, result: result?.content[0].text, error: error?.message }));
}

for (const wave of new Set(calls.map((entry) => entry.wave))) {
  await Promise.all([...calls.keys()].filter((index) => calls[index].wave === wave).map(print));
}
stdin.end();
