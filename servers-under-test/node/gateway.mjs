// supergateway before the reference server. 3.4.3 tears characters that straddle two reads of
// the pipe; --fixed runs 4.0.0, which does not. With --sse, it sends every reply to every client.
import { fileURLToPath } from "node:url";
import { options, port } from "./lib/options.mjs";
import { loopbackOnly, run } from "./lib/published.mjs";

loopbackOnly();
// The child's command goes through a shell, where a relative path needs no quoting.
process.chdir(fileURLToPath(new URL(".", import.meta.url)));
await run(
  `supergateway-${options.fixed ? "4.0.0" : "3.4.3"}/dist/index.js`,
  "--stdio=node everything.mjs --stdio",
  ...(options.sse ? ["--outputTransport=sse"] : ["--outputTransport=streamableHttp", "--stateful"]),
  `--port=${port()}`,
  "--logLevel=none",
);
