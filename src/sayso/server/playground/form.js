// The form, the request that it stands for, and the copy of it that outlives a reload.

import { QuestionEditor } from "../shared/editor.js";
import { quoted, toFields } from "../shared/fields.js";
import { RawJson } from "../shared/json.js";
import { html, live, nothing, render } from "../shared/lit.js";
import { PRESETS } from "./presets.js";

const STORED_AS = "sayso-playground-1";

export const byId = (id) => document.getElementById(id);

/** Marks the state's or the key's field, and brings it into view. With no `problem`, it clears the mark. */
export function markField(id, problem = "") {
  Object.assign(byId(`${id}-problem`), { textContent: problem, hidden: !problem });
  byId(id).ariaInvalid = String(Boolean(problem));
  if (!problem) return;
  byId(id).focus({ preventScroll: true });
  byId(id).closest(".field").scrollIntoView({ block: "nearest" });
}

export class RequestForm {
  #editor;
  #onChange;
  #state = { text: "", isJson: false };
  #fitted = { questions: new Map(), certified: [], only: false };
  #leftOut = new Set();
  #isUntouched;
  #presetIsLastChange = false;

  constructor(onChange) {
    this.#onChange = onChange;
    const companion = { get: () => this.#state, set: (state) => this.#setState(state) };
    this.#editor = new QuestionEditor(byId("questions"), { companion, onChange: () => this.#changed() });
    const draft = storedDraft();
    this.#isUntouched = !draft;
    if (draft) this.#editor.draft = draft;
    else {
      const [{ state, questions }] = Object.values(PRESETS);
      this.#setState({ text: state, isJson: false });
      this.#editor.load(questions);
    }
    for (const id of ["state", "state-is-json"]) byId(id).addEventListener("input", () => this.#editState(id));
    this.#render();
  }

  /**
   * A server's fitted `questions`, and whether it answers `only` those. The `certified` ids were fitted with a bound
   * on the error, which may have failed its test.
   */
  setFitted(fitted) {
    this.#fitted = fitted;
    const reason = (id) => `A fitted question is called ${quoted(id)}. Give yours another name.`;
    this.#editor.reservedIds = new Map([...fitted.questions.keys()].map((id) => [id, reason(id)]));
    if (fitted.questions.size && this.#isUntouched) this.#editor.load({});
    const { draft } = this.#editor;
    if (draft.cards.some(({ id }) => fitted.questions.has(id))) {
      this.#editor.draft = { ...draft, cards: draft.cards.map((card) => ({ ...card, id: this.#freeId(card.id) })) };
    }
    this.#render();
  }

  /** Two of these are equal if the form held the same. */
  get contents() {
    return JSON.stringify([this.#state, this.#editor.draft.cards.map(({ key, ...fields }) => fields), [...this.#leftOut]]);
  }

  /** The request, or null once a mistake has been marked on its field. */
  read() {
    const own = this.#fitted.only ? new Map() : this.#editor.read();
    const { text, isJson } = this.#state;
    const problem = isJson ? jsonProblem(text) : "";
    markField("state", problem && `This is not JSON (${problem}). Correct it, or clear the JSON box.`);
    if (problem || !own) return null;
    const fitted = [...this.#fitted.questions].filter(([id]) => !this.#leftOut.has(id));
    return { model: "jev-latest", state: isJson ? new RawJson(text.trim()) : text, questions: new Map([...fitted, ...own]) };
  }

  /** Puts the server's complaint on the field at that location. False if there is no such field. */
  showError(location, problem) {
    if (location[0] !== "state") return this.#editor.showError(location, problem);
    const place = location.slice(1).map((part) => (Number.isInteger(part) ? `item ${part + 1}` : part)).join(", ");
    markField("state", place ? `In ${place}: ${problem}` : problem);
    return true;
  }

  #freeId(id) {
    return this.#fitted.questions.has(id) ? this.#freeId(`my_${id}`) : id;
  }

  #setState(state) {
    this.#state = state;
    if (byId("state").value !== state.text) byId("state").value = state.text;
    byId("state-is-json").checked = state.isJson;
    byId("state-hint").hidden = state.isJson || !/^\s*[[{]/.test(state.text) || Boolean(jsonProblem(state.text));
    markField("state");
  }

  #editState(field) {
    this.#editor.remember(field);
    this.#setState({ text: byId("state").value, isJson: byId("state-is-json").checked });
    this.#changed();
  }

  #openPreset(name, click) {
    if (click.detail > 1) return; // The second click of a double click would need a second undo.
    const { state, isJson = false, questions } = PRESETS[name];
    this.#editor.load(new Map(Object.entries(questions).map(([id, each]) => [this.#freeId(id), each])), "Opened a preset.");
    this.#setState({ text: state, isJson });
    this.#changed({ byPreset: true });
  }

  #undoPreset() {
    this.#editor.undo();
    byId("state").focus();
  }

  #toggleFitted(id) {
    if (!this.#leftOut.delete(id)) this.#leftOut.add(id);
    this.#onChange();
  }

  #changed({ byPreset = false } = {}) {
    [this.#isUntouched, this.#presetIsLastChange] = [false, byPreset];
    storeDraft(this.#editor.draft);
    this.#render();
    this.#onChange();
  }

  #render() {
    const { questions, only } = this.#fitted;
    const preset = (name) => html`<button class="preset" type="button" @click=${(click) => this.#openPreset(name, click)}>${name}</button>`;
    const undo = html`<button type="button" aria-label="Undo the preset" @click=${() => this.#undoPreset()}>Undo</button>`;
    const presets = html`<span class="quiet">Start from</span>${Object.keys(PRESETS).map(preset)}`;
    render([presets, this.#presetIsLastChange ? undo : nothing], byId("presets"));
    const fitted = html`
      <h2 class="heading">Fitted questions <span class="quiet">${only ? "This server answers no others." : ""}</span></h2>
      ${[...questions].map(([id, question]) => this.#fittedCard(id, question))}`;
    render(questions.size ? fitted : nothing, byId("fitted"));
    byId("own").hidden = only;
    byId("own-title").textContent = questions.size ? "Your own questions" : "Questions";
  }

  #fittedCard(id, question) {
    const { type, instructions, criteria } = toFields(id, question);
    const lines = criteria.split("\n");
    const kind = { choice: `${lines.length} options`, score: `${lines.length} levels`, noul: "yes or no" }[type];
    const list = html`<details ?open=${lines.length <= 6}><summary>${kind}</summary><div class="user-text list">${criteria}</div></details>`;
    return html`
      <div class="card fitted">
        <label class="line">
          <input type="checkbox" .checked=${live(!this.#leftOut.has(id))} @change=${() => this.#toggleFitted(id)}>
          <strong><bdi>${id}</bdi></strong>
          <span class="quiet">${this.#fitted.certified.includes(id) ? "answers are marked as accepted or not" : ""}</span>
        </label>
        <div class="user-text">${instructions}</div>
        ${type === "noul" ? html`<span class="quiet">${kind}</span>` : list}
      </div>`;
  }
}

function jsonProblem(text) {
  try {
    JSON.parse(text);
    return "";
  } catch (error) {
    return error.message;
  }
}

// Each tab keeps its own draft, with its history. A new tab starts from the one that was last typed in.

function storedDraft() {
  try {
    return JSON.parse(sessionStorage.getItem(STORED_AS) ?? localStorage.getItem(STORED_AS));
  } catch {
    return null; // The browser's settings forbid storage.
  }
}

function storeDraft({ past, future, ...present }) {
  // A long state can fill the browser's quota with its history, which then gives way.
  const isStored = store("sessionStorage", { past, future, ...present }) || store("sessionStorage", present);
  store("localStorage", present);
  byId("unsaved").hidden = isStored;
}

function store(storage, value) {
  try {
    window[storage].setItem(STORED_AS, JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}
