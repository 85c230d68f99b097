// The chosen mcp-framework release, and the adapter from a lookup to its tool class.
import { options } from "../lib/options.mjs";
import { readOnly } from "../lib/tools.mjs";

/** @type {typeof import("framework-0.2.22")} */
const framework = await import(`framework-${options.release ?? "0.2.22"}`);

export const { MCPServer } = framework;

/** @param {import("./lookups.mjs").Lookup} lookup */
export const toolClass = (lookup) =>
  class extends framework.MCPTool {
    name = lookup.name;
    description = lookup.description;
    annotations = readOnly;
    schema = lookup.input;
    outputSchemaShape = lookup.output;

    /** @param {Record<string, string>} args */
    execute(args) {
      return lookup.answer(args);
    }
  };
