// Starts published servers without editing their files.
import { Server } from "node:net";
import { fileURLToPath } from "node:url";

/** Several packages listen on every interface and offer no option to change that. */
export function loopbackOnly() {
  const listen = Server.prototype.listen;
  /** @param {unknown[]} args */
  Server.prototype.listen = function (...args) {
    const ready = args.find((arg) => typeof arg === "function");
    return Reflect.apply(listen, this, [Number(args[0]), "127.0.0.1", ready]);
  };
}

/**
 * Runs a package's program in this process, so that the patch above reaches it.
 * @param {string} program Its path under node_modules.
 * @param {string[]} args
 */
export async function run(program, ...args) {
  const url = new URL(`../node_modules/${program}`, import.meta.url);
  process.argv = [process.execPath, fileURLToPath(url), ...args];
  await import(url.href);
}
