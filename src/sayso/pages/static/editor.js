// The question editor: a form for any number of questions, with undo, and each mistake marked on its field.

import { BLANK_FIELDS, FieldError, quoted, toFields, toQuestion } from "./fields.js";
import { entriesOf } from "./json.js";
import { html, live, nothing, render, repeat } from "./lit.js";

const UNDO_STEPS = 50;
const TYPES = { choice: "Choice: one of several", score: "Score: a level on a scale", noul: "Yes or no (noul)" };
const LISTS = {
  choice: { label: "Options", hint: "One a line, as “name” or “name: description”" },
  score: { label: "Levels", hint: "One a line, lowest first" },
};
const EXAMPLES_HINT = "One a line, as “text => answer”. The text may be JSON, or lines that begin “user:” and “assistant:”.";

let lastKey = 0;
const withKey = (fields) => ({ ...BLANK_FIELDS, ...fields, key: `question-${++lastKey}` });

export class QuestionEditor {
  /** Names that no question here may have, each with the sentence that says why. */
  reservedIds = new Map();

  #element;
  #onChange;
  #companion;
  #cards = [];
  #past = [];
  #future = [];
  #typingIn = null;
  #errors = new Map();
  #notice = "";

  /** `companion` has `get` and `set`, for a value of the page's own that is saved and undone with the questions. */
  constructor(element, { onChange = () => {}, companion = { get: () => null, set: () => {} } } = {}) {
    this.#element = element;
    this.#onChange = onChange;
    this.#companion = companion;
    element.classList.add("editor");
    element.addEventListener("keydown", (event) => this.#undoByKey(event));
    this.#render();
  }

  /** Shows these questions. With a `notice`, such as "Opened a preset.", it is a change that can be undone. */
  load(questions, notice) {
    const cards = entriesOf(questions).map(([id, question]) => withKey(toFields(id, question)));
    if (notice) return this.#change(cards, notice);
    this.draft = { cards, companion: this.#companion.get() };
  }

  /** A Map of the questions by id. If there is a mistake it is marked and gets the focus, and the result is null. */
  read() {
    const { questions, errors } = this.#check();
    this.#showErrors(errors);
    return errors.size ? null : questions;
  }

  /** As `read`, but it marks nothing. */
  peek() {
    const { questions, errors } = this.#check();
    return errors.size ? null : questions;
  }

  /** Marks the server's complaint about a location such as ["questions", id, field]. False if that is not here. */
  showError(location, problem) {
    const [id, field, index] = location.slice(location.indexOf("questions") + 1);
    const card = location.includes("questions") && this.#cards.find((each) => each.id.trim() === id);
    if (!card) return false;
    const shownAs = { instructions: "instructions", examples: "examples", criteria: card.type === "noul" ? "yes" : "criteria" };
    const place = field === "examples" && Number.isInteger(index) ? `Example ${index + 1}: ` : "";
    this.#showErrors(new Map([[card.key, new FieldError(shownAs[field] ?? "id", place + inFormWords(problem, card))]]));
    return true;
  }

  /** All that has been typed, right or wrong, with its history, as plain JSON. */
  get draft() {
    return { ...this.#snapshot(), past: this.#past, future: this.#future };
  }

  set draft({ past = [], future = [], ...snapshot }) {
    [this.#past, this.#future] = [past, future];
    this.#restore(snapshot, "");
  }

  add() {
    const taken = new Set([...this.#cards.map((card) => card.id), ...this.reservedIds.keys()]);
    let number = this.#cards.length + 1;
    while (taken.has(`question_${number}`)) number += 1;
    const card = withKey({ id: `question_${number}` });
    this.#change([...this.#cards, card], "");
    this.#focus(card.key, "instructions");
  }

  undo() {
    this.#travel(this.#past, this.#future, "Undone.");
  }

  redo() {
    this.#travel(this.#future, this.#past, "Redone.");
  }

  /** Call it before the companion changes. A run of changes that name the same `field` is undone as one. */
  remember(field = null) {
    if (field === null || field !== this.#typingIn) this.#past = [...this.#past, this.#snapshot()].slice(-UNDO_STEPS);
    [this.#typingIn, this.#future, this.#notice] = [field, [], ""];
    this.#render();
  }

  #snapshot() {
    return { cards: this.#cards, companion: this.#companion.get() };
  }

  #restore({ cards, companion }, notice) {
    [this.#cards, this.#errors, this.#typingIn, this.#notice] = [cards.map(withKey), new Map(), null, notice];
    this.#companion.set(companion);
    this.#render();
  }

  #travel(from, to, notice) {
    if (!from.length) return;
    to.push(this.#snapshot());
    this.#restore(from.pop(), notice);
    this.#onChange();
  }

  #undoByKey(event) {
    // In a text field, the browser's own undo applies.
    if (!(event.ctrlKey || event.metaKey) || event.key.toLowerCase() !== "z" || !event.target.matches("button")) return;
    event.preventDefault();
    this.#element.querySelector(".add").focus();
    if (event.shiftKey) this.redo();
    else this.undo();
  }

  #change(cards, notice, field = null) {
    this.remember(field);
    [this.#cards, this.#notice] = [cards, notice];
    this.#render();
    this.#onChange();
  }

  #edit(key, field, value) {
    this.#errors.delete(key);
    this.#change(this.#cards.map((card) => (card.key === key ? { ...card, [field]: value } : card)), "", `${key}-${field}`);
  }

  #remove(card, click) {
    // The next question moves up under the pointer, and would get the second click of a double click.
    if (click.detail > 1) return;
    this.#change(this.#cards.filter((each) => each.key !== card.key), `Removed ${quoted(card.id)}.`);
    this.#element.querySelector(".add").focus({ preventScroll: click.detail > 0 });
  }

  #check() {
    const [questions, errors, ids] = [new Map(), new Map(), new Set()];
    for (const card of this.#cards) {
      const id = card.id.trim();
      try {
        if (!id) throw new FieldError("id", "Give the question a short name, such as “urgent”.");
        if (ids.has(id)) throw new FieldError("id", `The name ${quoted(id)} appears twice. Rename one.`);
        if (this.reservedIds.has(id)) throw new FieldError("id", this.reservedIds.get(id));
        questions.set(id, toQuestion(card));
      } catch (error) {
        if (!(error instanceof FieldError)) throw error;
        errors.set(card.key, error);
      }
      ids.add(id);
    }
    return { questions, errors };
  }

  #showErrors(errors) {
    this.#errors = errors;
    this.#render();
    const [first] = errors;
    if (first) this.#focus(first[0], first[1].field);
  }

  #focus(key, field) {
    const input = this.#element.querySelector(`#${key}-${field}`);
    input.closest("details")?.setAttribute("open", "");
    input.focus({ preventScroll: true });
    input.closest(".field").scrollIntoView({ block: "nearest" });
  }

  #render() {
    // A button that became disabled would drop the keyboard's focus, so these only say that they are.
    const form = html`
      ${repeat(this.#cards, (card) => card.key, (card, index) => this.#card(card, index))}
      <div class="line tools">
        <button class="add" type="button" @click=${() => this.add()}>Add a question</button>
        <button class="undo" type="button" aria-disabled=${!this.#past.length} @click=${() => this.undo()}>Undo</button>
        <button class="redo" type="button" aria-disabled=${!this.#future.length} @click=${() => this.redo()}>Redo</button>
        <span class="quiet" role="status">${this.#notice}</span>
      </div>`;
    render(form, this.#element);
  }

  #card(card, index) {
    const field = (name, options) => this.#field(card, name, options);
    const sides = html`${field("yes", { label: "Yes means", oneLine: true })}${field("no", { label: "No means", oneLine: true })}`;
    const isNoul = card.type === "noul";
    return html`
      <div class="card question" role="group" aria-label="Question ${index + 1}">
        <div class="line top">
          ${field("id", { label: "Name", oneLine: true })}
          <label class="field">
            <span class="label">Type</span>
            <select class="type" @change=${(event) => this.#edit(card.key, "type", event.target.value)}>
              ${Object.entries(TYPES).map(([type, text]) => html`<option value=${type} .selected=${live(type === card.type)}>${text}</option>`)}
            </select>
          </label>
          <button class="remove" type="button" aria-label="Remove ${card.id}" @click=${(click) => this.#remove(card, click)}>Remove</button>
        </div>
        ${field("instructions", { label: "Question", placeholder: "What do you want to know?" })}
        ${isNoul ? nothing : field("criteria", LISTS[card.type])}
        <details .open=${Boolean(card.examples || (isNoul && (card.yes || card.no))) || this.#typingIn?.match(`^${card.key}-(yes|no|examples)$`)}>
          <summary>${isNoul ? "Examples, and what yes and no mean" : "Examples"}</summary>
          ${field("examples", { label: "Examples", hint: EXAMPLES_HINT })}
          ${isNoul ? sides : nothing}
        </details>
      </div>`;
  }

  #field(card, name, { label, hint, placeholder = nothing, oneLine = false }) {
    const id = `${card.key}-${name}`;
    const error = this.#errors.get(card.key);
    const problem = error?.field === name ? error.message : "";
    const [invalid, described] = [Boolean(problem), `${id}-problem ${id}-hint`];
    const edit = (event) => this.#edit(card.key, name, event.target.value);
    const input = oneLine
      ? html`<input id=${id} class=${name} dir="auto" autocomplete="off" aria-invalid=${invalid} aria-describedby=${described}
          .value=${live(card[name])} @input=${edit}>`
      : html`<textarea id=${id} class=${name} dir="auto" placeholder=${placeholder} aria-invalid=${invalid}
          aria-describedby=${described} .value=${live(card[name])} @input=${edit}></textarea>`;
    return html`
      <div class="field">
        <div><label class="label" for=${id}>${label}</label> <span id="${id}-hint" class="quiet">${hint}</span></div>
        ${input}
        <p id="${id}-problem" class="problem" ?hidden=${!problem}>${problem}</p>
      </div>`;
  }
}

/** The server's sentence with the form's names for things. What it quotes is the user's, and is left alone. */
function inFormWords(problem, card) {
  const criteria = { choice: "options", score: "levels", noul: "meanings of yes and no" }[card.type];
  const words = { criteria, instructions: "wording", noul: "yes/no question", id: "name", key: "name" };
  const sentence = problem.replace(/'[^']*'|"[^"]*"|\b(criteria|instructions|noul|id|key)\b/g, (all, word) => words[word] ?? all);
  return sentence[0].toUpperCase() + sentence.slice(1);
}
