// JSON that keeps its order. An object would move keys like "2" to the front, and the order of options matters.

const STRING_OR_KEY = /"(?:[^"\\]|\\.)*"(\s*:)?/g;

/** JSON as the user typed it. Parsing it would round long numbers. */
export class RawJson {
  constructor(text) {
    this.text = text;
  }
}

/** As JSON.parse, but every object is a Map in the order written. */
export function parseJson(text) {
  const marked = text.replace(STRING_OR_KEY, (string, colon) => (colon ? `"_${string.slice(1)}` : string));
  return JSON.parse(marked, (_, value) =>
    value?.constructor === Object ? new Map(Object.entries(value).map(([key, item]) => [key.slice(1), item])) : value,
  );
}

/** The entries of a Map or of an object. */
export const entriesOf = (value) => (value instanceof Map ? [...value] : Object.entries(value ?? {}));

const JSON_WORDS = { raw: (text) => text, null: "null", true: "true", false: "false" };

/** As JSON.stringify, but it also writes Maps and RawJson. With a `step` of indentation, long values are broken up. */
export function toJson(value, { step = "", words = JSON_WORDS } = {}, indent = "") {
  if (value instanceof RawJson) return words.raw(value.text);
  if (value === null || value === undefined || typeof value === "boolean") return words[value ?? null];
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = (item) => toJson(item, { step, words }, indent + step);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Array.isArray(value)
    ? value.map(inner)
    : entriesOf(value).filter(([, item]) => item !== undefined).map(([key, item]) => `${inner(key)}: ${inner(item)}`);
  const oneLine = items.join(", ");
  if (!step || (oneLine.length <= 60 && !oneLine.includes("\n"))) return open + oneLine + close;
  return `${open}\n${items.map((item) => indent + step + item).join(",\n")}\n${indent}${close}`;
}
