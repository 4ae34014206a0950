// Wires the form to the server.

import { answerCard } from "./answers.js";
import { byId } from "./dom.js";
import { addQuestion, currentRequest, load } from "./editor.js";
import { PRESETS } from "./presets.js";
import { asCurl, asJson, asPython } from "./snippets.js";

const ENDPOINT = new URL("v1/systemone", location.href).href;
const [FIRST_PRESET] = Object.values(PRESETS);

let asking = new AbortController();

/** Resolves to the response's JSON, or throws an Error with the server's own words. */
async function call(url, options = {}) {
  const key = byId("key").value.trim();
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(url, { ...options, headers }).catch((error) => {
    throw new Error(`The request could not be sent (${error.message}). Is the server running?`);
  });
  if (response.ok) return response.json();
  if (response.status === 401) byId("key-field").hidden = false;
  const { detail } = await response.json().catch(() => ({}));
  const message = Array.isArray(detail) ? `${detail[0].loc.slice(1).join(".")}: ${detail[0].msg}` : detail?.message;
  throw Object.assign(new Error(message ?? `The server answered ${response.status}.`), { status: response.status });
}

async function ask() {
  const { signal } = startOver();
  try {
    const request = currentRequest();
    byId("status").textContent = "Asking…";
    byId("answers").ariaBusy = "true";
    const started = performance.now();
    const response = await call(ENDPOINT, { method: "POST", body: asJson({ ...request, diagnostics: true }), signal });
    show(request, response, performance.now() - started);
  } catch (error) {
    if (signal.aborted) return;
    showError(error);
    if (error.status === 401) byId("key").focus();
  }
  byId("answers").ariaBusy = "false";
  byId("output").querySelector(".heading").scrollIntoView({ block: "nearest" });
}

/** Dropping the connection stops the server's work on an answer that nobody wants now. */
function startOver() {
  asking.abort();
  byId("error").textContent = "";
  return (asking = new AbortController());
}

function show(request, { model, answers, usage, x_diagnostics, x_reasoning }, milliseconds) {
  const [readings, reasoning] = [x_diagnostics, x_reasoning].map((values) => new Map(Object.entries(values ?? {})));
  const ids = [...(request.questions?.keys() ?? Object.keys(answers))];
  byId("answers").replaceChildren(...ids.map((id) => answerCard(id, answers[id], readings.get(id), reasoning.get(id))));
  byId("model").textContent = model;
  const tokens = `${usage.input_tokens} tokens, ${usage.x_cached_tokens} from the cache`;
  byId("status").textContent = `${Math.round(milliseconds)} ms · ${tokens}`;
}

function showError(error) {
  clearAnswers("");
  byId("error").textContent = error.message;
}

function clearAnswers(status) {
  byId("answers").replaceChildren();
  byId("status").textContent = status;
}

async function copy(write) {
  const snippet = byId("snippet");
  try {
    snippet.textContent = write(currentRequest(), ENDPOINT, !byId("key-field").hidden);
  } catch (error) {
    return showError(error);
  }
  snippet.hidden = false;
  try {
    await navigator.clipboard.writeText(snippet.textContent);
    byId("copied").textContent = "Copied.";
  } catch {
    // Browsers give the clipboard only to HTTPS and localhost.
    getSelection().selectAllChildren(snippet);
    byId("copied").textContent = "Press Ctrl+C to copy.";
  }
}

function hideSnippet() {
  byId("snippet").hidden = true;
  byId("copied").textContent = "";
}

function addPreset(name, preset) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: name });
  button.addEventListener("click", () => {
    startOver();
    clearAnswers("Press Ask, or Ctrl+Enter.");
    hideSnippet();
    load(preset);
  });
  byId("presets").append(button);
}

async function describeServer() {
  try {
    const { data, x_fitted_questions: fitted } = await call("v1/models");
    byId("model").textContent = data[0].id;
    if (fitted.length && !byId("fitted").textContent) {
      byId("fitted").textContent = `With no questions here, the fitted ones are asked: ${fitted.join(", ")}.`;
      addPreset("Fitted questions", { ...FIRST_PRESET, questions: [] });
    }
  } catch (error) {
    byId("model").textContent = error.status === 401 ? "This server needs an API key." : error.message;
  }
}

for (const [name, preset] of Object.entries(PRESETS)) addPreset(name, preset);
byId("key").addEventListener("change", describeServer);
byId("add").addEventListener("click", addQuestion);
byId("copy-curl").addEventListener("click", () => copy(asCurl));
byId("copy-python").addEventListener("click", () => copy(asPython));
byId("request").addEventListener("input", hideSnippet);
byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    ask();
  }
});

load(FIRST_PRESET);
describeServer();
