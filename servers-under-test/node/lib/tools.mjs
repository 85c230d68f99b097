// Small parts that the tools are built from.
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

export const readOnly = { readOnlyHint: true };

/** Stands in for a database or an API: without a wait, calls never overlap. */
export const io = () => sleep(5 + Math.random() * 15);

/** @param {string} key */
export const hash = (key) => createHash("sha256").update(key).digest().readUInt32BE();

/** @param {string} text */
export const plain = (text) => ({ content: [{ type: /** @type {const} */ ("text"), text }] });

/** @param {Record<string, unknown>} value */
export const structured = (value) => ({
  ...plain(JSON.stringify(value)),
  structuredContent: value,
});

/** @param {string} place */
export const position = (place) => ({
  lon: (hash(`x${place}`) % 36e5) / 1e4 - 180,
  lat: (hash(`y${place}`) % 18e5) / 1e4 - 90,
});
