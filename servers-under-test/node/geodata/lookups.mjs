// The geodata tools, apart from any framework, so that both twins run the same code.
import { z } from "zod";
import { hash, io, position } from "../lib/tools.mjs";

/**
 * @typedef {object} Lookup
 * @property {string} name
 * @property {string} description
 * @property {z.AnyZodObject} input
 * @property {z.AnyZodObject} output
 * @property {(args: Record<string, string>) => Promise<Record<string, unknown>>} answer
 */

/** @type {Lookup} */
export const geocode = {
  name: "geocode",
  description: "Coordinates of a place",
  input: z.object({ text: z.string().describe("The place to look up") }),
  output: z.object({
    results: z.array(z.object({ city: z.string(), lon: z.number(), lat: z.number() })),
  }),
  async answer({ text }) {
    await io();
    return { results: [{ city: text, ...position(text) }] };
  },
};

/** @type {Lookup} */
export const searchTypes = {
  name: "search_types",
  description: "Feature types matching a query",
  input: z.object({ query: z.string().describe("Words to search for") }),
  output: z.object({ query: z.string(), types: z.array(z.string()) }),
  async answer({ query }) {
    await io();
    return {
      query,
      types: ["buildings", "parcels"].map((kind) => `${kind}:${hash(kind + query) % 1e6}`),
    };
  },
};
