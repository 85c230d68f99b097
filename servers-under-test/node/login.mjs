// The official SDK's authorisation server, before a server that keeps its caller in a module variable.
// With --fixed, each call reads its own. Users consent at once, in turn as user-1, user-2 and so on.
// Refresh tokens rotate, and spending one twice ends its login.
import { randomUUID } from "node:crypto";
import {
  InvalidGrantError,
  InvalidTokenError,
} from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import {
  getOAuthProtectedResourceMetadataUrl,
  mcpAuthRouter,
} from "@modelcontextprotocol/sdk/server/auth/router.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { z } from "zod";
import { options, port } from "./lib/options.mjs";
import { perRequest } from "./lib/sessions.mjs";
import { io, readOnly, structured } from "./lib/tools.mjs";

/** @import { OAuthServerProvider } from "@modelcontextprotocol/sdk/server/auth/provider.js" */
/** @import { ServerResponse } from "node:http" */
/** @typedef {{ user: string, resource?: URL, challenge: string, ended?: boolean }} Login */

const issuerUrl = new URL(`http://127.0.0.1:${port()}`);
const resourceServerUrl = new URL("/mcp", issuerUrl);
const clients = new Map();
/** @type {Map<string, Login>} Each code and token, and whose it is. */
const issued = new Map();
/** @type {Set<string>} */
const spent = new Set();
const counts = { logins: 0, refreshes: 0, reuses: 0, revoked: 0 };
const seconds = Number(process.env.TOKEN_SECONDS ?? 3600);

/** @type {(kind: string, login: Login) => string} */
function issue(kind, login) {
  const token = `${kind}-${randomUUID()}`;
  issued.set(token, login);
  return token;
}

/** @param {string} token a code or a refresh token */
async function spend(token) {
  const login = issued.get(token);
  if (login && spent.has(token)) [login.ended, counts.reuses] = [true, counts.reuses + 1];
  if (!login || login.ended) throw new InvalidGrantError("This login has ended");
  spent.add(token);
  await io();
  const [access_token, refresh_token] = [issue("access", login), issue("refresh", login)];
  return { access_token, refresh_token, token_type: "Bearer", expires_in: seconds };
}

/** @type {OAuthServerProvider} */
const provider = {
  clientsStore: {
    getClient: (id) => clients.get(id),
    registerClient(client) {
      const registered = { ...client, client_id: randomUUID() };
      clients.set(registered.client_id, registered);
      return registered;
    },
  },
  async authorize(_, { redirectUri, state = "", codeChallenge, resource }, res) {
    const login = { user: `user-${++counts.logins}`, resource, challenge: codeChallenge };
    res.redirect(`${redirectUri}?${new URLSearchParams({ code: issue("code", login), state })}`);
  },
  challengeForAuthorizationCode: async (_, code) => issued.get(code)?.challenge ?? "",
  exchangeAuthorizationCode: (_, code) => spend(code),
  exchangeRefreshToken: (_, token) => (counts.refreshes++, spend(token)),
  async verifyAccessToken(token) {
    const login = issued.get(token);
    if (!login || login.ended || spent.has(token)) throw new InvalidTokenError("Unknown token");
    if (login.resource?.href !== resourceServerUrl.href) {
      throw new InvalidTokenError("This token is for another audience");
    }
    return { token, clientId: login.user, scopes: [], expiresAt: Date.now() / 1000 + 60 };
  },
  async revokeToken(_, { token }) {
    Object.assign(issued.get(token) ?? {}, { ended: true });
    counts.revoked++;
  },
};

/** @type {string | undefined} */
let current;

const route = perRequest(() => {
  const server = new McpServer({ name: "accounts", version: "1.0.0" });
  const whoami = { inputSchema: { note: z.string() }, annotations: readOnly };
  server.registerTool("whoami", whoami, async ({ note }, { authInfo }) => {
    current = authInfo?.clientId;
    await io();
    return structured({ note, user: options.fixed ? authInfo?.clientId : current });
  });
  return server;
});

const unlimited = { rateLimit: /** @type {const} */ (false) };
const app = createMcpExpressApp();
app.use(
  mcpAuthRouter({
    provider,
    issuerUrl,
    resourceServerUrl,
    authorizationOptions: unlimited,
    clientRegistrationOptions: unlimited,
    tokenOptions: unlimited,
  }),
);
const resourceMetadataUrl = getOAuthProtectedResourceMetadataUrl(resourceServerUrl);
app.all(["/mcp", "/other"], requireBearerAuth({ verifier: provider, resourceMetadataUrl }), route);
// For tests: the counts; and with ?expire, no access token that was issued so far works any more.
app.get("/counts", (/** @type {{ url: string }} */ req, /** @type {ServerResponse} */ res) => {
  const tokens = req.url.endsWith("?expire") ? [...issued.keys()] : [];
  tokens.filter((token) => token.startsWith("access")).forEach((token) => spent.add(token));
  res.end(JSON.stringify(counts));
});
app.listen(port(), "127.0.0.1");
