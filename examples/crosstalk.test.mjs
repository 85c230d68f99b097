import { spawnSync } from "node:child_process";
import { expect, test } from "vitest";

test("calls do not cross", { timeout: 180_000 }, () => {
  const run = spawnSync("npx --no mcp-crosstalk run --rounds 50 -- node server.js", {
    shell: true,
    encoding: "utf8",
  });
  expect(run.status, run.stdout + run.stderr).toBe(0);
});
