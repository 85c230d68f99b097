// Drives the official TypeScript SDK: mcp-crosstalk client -- node sdk.mjs
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const target = process.argv[process.argv.length - 1];
/** @type {{ tool: string, arguments: Record<string, unknown>, wave: number }[]} */
const calls = JSON.parse(process.env.MCP_CALLS ?? "[]");
const options = process.env.MCP_OAUTH ? withLogin(JSON.parse(process.env.MCP_OAUTH)) : {};
const http = /^https?:/.test(target) ? new StreamableHTTPClientTransport(new URL(target), options) : null;
const client = new Client({ name: "driver", version: "1.0.0" });

/**
 * For `--check refresh`. With --one-refresh, callers that hold the same refresh token share one request.
 * @param {Record<string, string>} login
 * @returns {import("@modelcontextprotocol/sdk/client/streamableHttp.js").StreamableHTTPClientTransportOptions}
 */
function withLogin({ issuer, client_id, access_token, refresh_token }) {
  /** @type {import("@modelcontextprotocol/sdk/shared/auth.js").OAuthTokens} */
  let saved = Object.assign({ access_token, refresh_token, token_type: "Bearer" }, { issuer });
  /** @type {Record<string, Promise<Response>>} */
  const refreshing = {};
  const isShared = process.argv.includes("--one-refresh");
  return {
    authProvider: {
      redirectUrl: issuer,
      clientMetadata: { redirect_uris: [issuer] },
      clientInformation: () => Object.assign({ client_id }, { issuer }),
      tokens: () => saved,
      saveTokens: (tokens) => void (saved = tokens),
      redirectToAuthorization: () => {},
      saveCodeVerifier: () => {},
      codeVerifier: () => "",
    },
    fetch: async (url, init) =>
      isShared && init?.body instanceof URLSearchParams
        ? (await (refreshing[String(init.body)] ??= fetch(url, init))).clone()
        : fetch(url, init),
  };
}

/** @param {number} index */
async function call(index) {
  try {
    const reply = await client.callTool({
      name: calls[index].tool,
      arguments: calls[index].arguments,
    });
    const [{ text }] = /** @type {{ text: string }[]} */ (reply.content);
    console.log(JSON.stringify({ index, [reply.isError ? "error" : "result"]: text }));
  } catch (error) {
    console.log(JSON.stringify({ index, error: String(error) }));
  }
}

await client.connect(http ?? new StdioClientTransport({ command: target }));
for (const wave of new Set(calls.map((entry) => entry.wave).sort((a, b) => a - b))) {
  await Promise.all([...calls.keys()].filter((index) => calls[index].wave === wave).map(call));
}
await http?.terminateSession();
await client.close();
