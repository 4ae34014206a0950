// A request as a curl command and as a Python program. Neither holds the API key.

import { toJson } from "../shared/json.js";

const PYTHON_WORDS = { raw: (text) => `json.loads(${JSON.stringify(text)})`, null: "None", true: "True", false: "False" };

export function asCurl(request, url, needsKey) {
  const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;
  return [
    `curl ${quoted(url)}`,
    "-H 'Content-Type: application/json'",
    ...(needsKey ? ['-H "Authorization: Bearer $SAYSO_SERVER_KEY"'] : []),
    `--data-raw ${quoted(toJson(request, { step: "  " }))}`,
  ].join(" \\\n  ");
}

export function asPython(request, url, needsKey) {
  const authorization = needsKey ? ', "Authorization": "Bearer " + os.environ["SAYSO_SERVER_KEY"]' : "";
  return `import json
${needsKey ? "import os\n" : ""}from urllib.request import Request, urlopen

body = ${toJson(request, { step: "    ", words: PYTHON_WORDS })}
headers = {"Content-Type": "application/json"${authorization}}
with urlopen(Request(${JSON.stringify(url)}, json.dumps(body).encode(), headers)) as response:
    print(json.dumps(json.load(response), indent=2))
`;
}
