#!/usr/bin/env node
// Runs the binary of this platform's optional package, and passes on arguments, signals and the exit code.
import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { constants } from "node:os";

const name = `mcp-crosstalk-${process.platform}-${process.arch}`;
const file = process.platform === "win32" ? "mcp-crosstalk.exe" : "mcp-crosstalk";

/**
 * Exit code 1 would say that a fault was found.
 * @param {string} problem
 * @returns {never}
 */
function fail(problem) {
  console.error(`error: ${problem}`);
  process.exit(2);
}

function binary() {
  try {
    return createRequire(import.meta.url).resolve(`${name}/${file}`);
  } catch {
    return fail(
      `the package ${name} is not installed\n` +
        "  help: install again without --omit=optional, or build with cargo if this platform has no package",
    );
  }
}

const child = spawn(binary(), process.argv.slice(2), { stdio: "inherit" });
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
  // On Windows the console tells the child itself, and kill() would end it before its report.
  process.on(signal, () => process.platform === "win32" || child.kill(signal));
}
child.on("error", (error) => fail(`${name} could not be started: ${error.message}`));
child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
