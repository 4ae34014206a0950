// Calls to the server, and what to tell a person when one fails.

const FAILURES = {
  0: ["The server cannot be reached", "Check that “sayso serve” is still running, then ask again."],
  400: ["The model cannot take this request", "Shorten or correct it, then ask again."],
  403: ["The server refuses this page", "Open the page at the address that “sayso serve” printed."],
  413: ["The request is too large", "Shorten the state, or ask fewer questions."],
  422: ["The request has a mistake", "Correct it, then ask again."],
  429: ["Too many requests", "This server, or the model's, is at its limit. Wait a moment, then ask again."],
  502: ["The model's server gave no usable answer", "Ask again. If it goes on, check the server at --base-url."],
  504: ["The model's server took too long", "Ask again, or ask fewer questions. The limit is the flag --deadline."],
};
const OTHER_FAILURE = ["The server failed", "Ask again. If it goes on, see the server's log."];

/** `message` has the server's own words. A mistake in the request also has its `location`. */
export class ServerError extends Error {
  constructor(status, message = "", location = []) {
    super(message);
    [this.status, this.location] = [status, location];
    [this.title, this.remedy] = FAILURES[status] ?? OTHER_FAILURE;
  }
}

/** Resolves to the text of the response, or throws a ServerError. */
export async function call(url, key, options = {}) {
  // A header can hold nothing else, and nor can the server's keys.
  if (!/^[!-~]*$/.test(key)) throw new ServerError(401);
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  let response;
  try {
    response = await fetch(url, { ...options, headers });
    if (response.ok) return await response.text();
  } catch {
    throw new ServerError(0);
  }
  const { detail } = await response.json().catch(() => ({}));
  if (Array.isArray(detail)) throw new ServerError(response.status, detail[0].msg, detail[0].loc.slice(1));
  throw new ServerError(response.status, detail?.message);
}
