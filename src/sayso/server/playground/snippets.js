// A request as JSON, as a curl command and as a Python program. None of them holds the API key.

/** JSON as the user typed it. Parsing it here would round long numbers and reorder numeric keys. */
export class RawJson {
  constructor(text) {
    this.text = text;
  }
}

const JSON_WORDS = { raw: (text) => text, null: "null", true: "true", false: "false" };
const PYTHON_WORDS = { raw: (text) => `json.loads(${JSON.stringify(text)})`, null: "None", true: "True", false: "False" };

export const asJson = (request) => write(request, JSON_WORDS, "  ");

export function asCurl(request, url, needsKey) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(url)}`,
    "-H 'Content-Type: application/json'",
    ...(needsKey ? ['-H "Authorization: Bearer $SAYSO_SERVER_KEY"'] : []),
    `--data-raw ${quoted(asJson(request))}`,
  ].join(" \\\n  ");
}

export function asPython(request, url, needsKey) {
  const authorization = needsKey ? ', "Authorization": "Bearer " + os.environ["SAYSO_SERVER_KEY"]' : "";
  return `import json
${needsKey ? "import os\n" : ""}from urllib.request import Request, urlopen

body = ${write(request, PYTHON_WORDS, "    ")}
headers = {"Content-Type": "application/json"${authorization}}
with urlopen(Request(${JSON.stringify(url)}, json.dumps(body).encode(), headers)) as response:
    print(json.dumps(json.load(response), indent=2))
`;
}

function write(value, words, step, indent = "") {
  if (value instanceof RawJson) return words.raw(value.text);
  if (value === null || typeof value === "boolean") return words[value];
  if (typeof value !== "object") return JSON.stringify(value);
  const inner = (item) => write(item, words, step, indent + step);
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const items = Array.isArray(value)
    ? value.map(inner)
    : [...(value instanceof Map ? value : Object.entries(value))].map(([key, item]) => `${inner(key)}: ${inner(item)}`);
  const oneLine = items.join(", ");
  if (oneLine.length <= 60 && !oneLine.includes("\n")) return open + oneLine + close;
  return `${open}\n${items.map((item) => indent + step + item).join(",\n")}\n${indent}${close}`;
}
