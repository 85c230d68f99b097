// Sound: the reference server-everything, over Streamable HTTP or, with --stdio, stdio.
import { options } from "./lib/options.mjs";
import { loopbackOnly, run } from "./lib/published.mjs";

loopbackOnly();
const transport = options.stdio ? "stdio" : "streamableHttp";
await run("@modelcontextprotocol/server-everything/dist/index.js", transport);
