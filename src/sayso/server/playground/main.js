// Asks the server, and shows how that is going and what came of it.

import { parseJson, toJson } from "../shared/json.js";
import { html, nothing, render } from "../shared/lit.js";
import { answerCards } from "./answers.js";
import { ServerError, call } from "./api.js";
import { RequestForm, byId, markField } from "./form.js";
import { asCurl, asPython } from "./snippets.js";

const ENDPOINT = new URL("v1/systemone", location.href).href;
const RETRY_MILLISECONDS = 1000;
const LOADING = "The model is loading…";
const OUTDATED = "Changed since you asked.";

const form = new RequestForm(formChanged);
let asking = null;
let isDescribed = false;
/** What the form held when the answers or the error were asked for, and when the code was copied. */
const madeFrom = { output: null, code: null };

const key = () => byId("key").value.trim();
const isAsking = () => asking?.signal.aborted === false;
const pause = () => new Promise((resolve) => setTimeout(resolve, RETRY_MILLISECONDS));

async function describeServer(signal) {
  const listed = parseJson(await call("v1/models", key(), { signal }));
  byId("model").textContent = listed.get("data")[0].get("id");
  const [questions, certified, only] = ["x_fitted_definitions", "x_certified_questions", "x_fitted_only"].map((name) => listed.get(name));
  form.setFitted({ questions, certified, only });
  isDescribed = true;
}

/** Until the server says what it serves, or that it wants a key. */
async function waitForServer() {
  while (!isDescribed) {
    try {
      await describeServer();
    } catch (error) {
      if (!(error instanceof ServerError)) throw error;
      byId("model").textContent = { 401: "", 503: LOADING }[error.status] ?? error.title;
      if (error.status === 401) return void (byId("key-field").hidden = false);
      await pause();
    }
  }
}

async function ask() {
  // Dropping the connection stops the server's work on an answer that nobody wants now.
  asking?.abort();
  const { signal } = (asking = new AbortController());
  const started = performance.now();
  const showTime = () => (byId("elapsed").textContent = `${Math.floor((performance.now() - started) / 1000)} s`);
  const timer = setInterval(showTime, 250);
  signal.addEventListener("abort", () => clearInterval(timer));
  showTime();
  setBusy(true, "Asking…");
  const status = await answerWhenReady(signal);
  if (!signal.aborted) finish(status);
}

/** Resolves to the status to show, once there are answers or an error. */
async function answerWhenReady(signal) {
  while (!signal.aborted) {
    let contents = form.contents;
    try {
      if (!isDescribed) await describeServer(signal);
      contents = form.contents;
      const request = form.read();
      if (!request) return "Correct the marked field.";
      if (!request.questions.size) return "Add or tick a question first.";
      byId("status").textContent = "Asking…";
      const started = performance.now();
      const body = toJson({ ...request, diagnostics: true });
      const response = JSON.parse(await call(ENDPOINT, key(), { method: "POST", body, signal }));
      showAnswers(contents, request, response, performance.now() - started);
      return isOutdated("output") ? OUTDATED : "Answered.";
    } catch (error) {
      if (signal.aborted) break;
      if (error.status !== 503) return showFailure(contents, error);
      isDescribed = false; // A server that was started again may have another fit.
      byId("status").textContent = LOADING;
      await pause();
    }
  }
}

function finish(status) {
  asking.abort();
  if (document.activeElement === byId("cancel")) byId("ask").focus({ preventScroll: true });
  byId("elapsed").textContent = "";
  setBusy(false, status);
}

function setBusy(isBusy, status) {
  byId("answers").ariaBusy = String(isBusy);
  byId("cancel").hidden = !isBusy;
  byId("status").textContent = status;
  markOutdated();
}

function showAnswers(contents, request, response, milliseconds) {
  const { input_tokens: tokens, x_cached_tokens: cached } = response.usage;
  byId("model").textContent = response.model;
  byId("usage").textContent = `${Math.round(milliseconds)} ms · ${tokens} tokens, ${cached} from the cache`;
  showOutput(contents, { answers: answerCards([...request.questions.keys()], response) });
}

function showFailure(contents, error) {
  if (error.status === 401) {
    byId("key-field").hidden = false;
    markField("key", key() ? "The server does not know this key. Check it, then ask again." : "Enter the key, then ask again.");
    return "The server needs its key.";
  }
  // The server may have been started again since it was described, with another fit.
  isDescribed = false;
  const isCurrent = contents === form.contents;
  if (isCurrent && error.location && form.showError(error.location, error.message)) return "Correct the marked field.";
  const { title, remedy, location } = error instanceof ServerError ? error : new ServerError(500);
  const place = location.length ? `${location.join(".")}: ` : "";
  const notice = html`
    <div class="notice bad">
      <strong>${title}.</strong> ${remedy}
      <div class="quiet user-text">${place}${error.message}</div>
    </div>`;
  byId("usage").textContent = "";
  showOutput(contents, { notice });
  return "Not answered.";
}

function showOutput(contents, { answers = nothing, notice = nothing }) {
  madeFrom.output = contents;
  // Rendered afresh, since the sliders of an answer hold values of their own.
  render(nothing, byId("answers"));
  render(answers, byId("answers"));
  render(notice, byId("error"));
  byId("see").textContent = notice === nothing ? "See the answers" : "See why";
  markOutdated();
  byId("output").scrollTop = 0;
  // On a narrow screen the answers are below the form. A field that is being typed in is never scrolled away.
  const isBelow = getComputedStyle(byId("output")).position !== "sticky";
  if (isBelow && !document.activeElement.matches("input, textarea, select")) byId("output").scrollIntoView();
}

const isOutdated = (part) => madeFrom[part] !== null && madeFrom[part] !== form.contents;

function markOutdated() {
  byId("outdated").hidden = !isOutdated("output");
  byId("output").classList.toggle("outdated", isOutdated("output"));
  byId("see").hidden = isAsking() || madeFrom.output !== form.contents;
  byId("code-outdated").hidden = !isOutdated("code");
  byId("copied").hidden = isOutdated("code");
}

function formChanged() {
  markOutdated();
  if (!isAsking()) byId("status").textContent = isOutdated("output") ? OUTDATED : "";
}

async function copy(write) {
  const request = form.read();
  if (!request) return;
  const code = write(request, ENDPOINT, !byId("key-field").hidden);
  Object.assign(byId("snippet"), { textContent: code, hidden: false });
  madeFrom.code = form.contents;
  markOutdated();
  try {
    await navigator.clipboard.writeText(code);
    byId("copied").textContent = "Copied.";
  } catch {
    // Browsers give the clipboard only to HTTPS and localhost.
    getSelection().selectAllChildren(byId("snippet"));
    byId("copied").textContent = "Press Ctrl+C to copy.";
  }
}

byId("key").addEventListener("input", () => markField("key"));
byId("key").addEventListener("change", waitForServer);
byId("cancel").addEventListener("click", () => finish("Cancelled."));
byId("copy-curl").addEventListener("click", () => copy(asCurl));
byId("copy-python").addEventListener("click", () => copy(asPython));
byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  ask();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && isAsking()) finish("Cancelled.");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    ask();
  }
});

render(html`<p class="quiet">Press Ask, or Ctrl+Enter.</p>`, byId("answers"));
waitForServer();
