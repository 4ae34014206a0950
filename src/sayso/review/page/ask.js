// Ask: choose the columns, write the questions, and see them answered on the first rows.

import { QuestionEditor } from "../shared/editor.js";
import { parseJson, toJson } from "../shared/json.js";
import { html, live, nothing } from "../shared/lit.js";
import { percent } from "./parts.js";

const DRAFT = "sayso-review-draft";

export class AskScreen {
  #connection;
  #redraw;
  #element = document.createElement("div");
  #editor = new QuestionEditor(this.#element, { onChange: () => this.#edited() });
  /** The server's questions when the form was filled, and what the form made of them. */
  #loaded = null;
  #saved = null;
  #isEmpty = false;

  constructor(connection, redraw) {
    [this.#connection, this.#redraw] = [connection, redraw];
  }

  get #isEdited() {
    return toJson(this.#editor.peek()) !== this.#saved || !this.#connection.view.questions.length;
  }

  /** Sends what was typed, if that is new. Gives false if there is a mistake, which is then shown. */
  async save() {
    if (!this.#isEdited) return true;
    const questions = this.#editor.read();
    this.#isEmpty = questions?.size === 0;
    this.#redraw();
    if (!questions?.size) return false;
    const showOnField = (error) => this.#editor.showError(error.location ?? [], error.problem);
    if (!(await this.#connection.act("questions", { questions }, showOnField))) return false;
    [this.#loaded, this.#saved] = [this.#connection.view.wire_questions, toJson(questions)];
    this.#edited();
    return true;
  }

  render(view, goTo) {
    this.#fill(view.wire_questions);
    const tryByKey = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && this.save();
    return html`
      <div class="two-columns ask">
        <section @keydown=${tryByKey}>
          <h2 tabindex="-1">What do you want to know about each row?</h2>
          <p class="lead">Write a question as you would put it to a colleague, and try it on the first rows.</p>
          ${this.#element}
          ${this.#isEmpty ? html`<p class="problem" role="alert">Add at least one question.</p>` : nothing}
          <div class="line actions">
            <button id="try" type="button" class=${this.#isEdited ? "primary" : ""} aria-keyshortcuts="Control+Enter"
              @click=${() => this.save()}>Try it on these rows</button>
            <button id="next" type="button" class=${this.#isEdited ? "" : "primary"} @click=${() => goTo("teach")}>Next: teach it</button>
          </div>
        </section>
        <section aria-label="The file">
          <fieldset id="columns">
            <legend>Columns to read</legend>
            <div class="line">${view.headings.map((name, index) => (name.trim() ? this.#column(view, name, index) : nothing))}</div>
          </fieldset>
          ${view.file.notes.map((note) => html`<p class="quiet">${note}</p>`)}
          ${this.#isEdited && view.questions.length
            ? html`<p class="notice warn" id="stale">These answers are to the questions as they were. Press “Try it on these rows”.</p>`
            : nothing}
          <ol id="preview" class=${this.#isEdited ? "stale" : ""} aria-label="The first rows" aria-busy=${view.is_reading}>
            ${view.preview.map((row) => previewRow(view, row))}
          </ol>
          ${view.preview.length ? nothing : html`<p class="notice warn">These columns are empty in the first rows. Choose another.</p>`}
        </section>
      </div>`;
  }

  #column(view, name, index) {
    const isChosen = view.columns.includes(name);
    const toggle = async () => {
      const columns = view.headings.filter((each) => (each === name ? !isChosen : view.columns.includes(each)));
      await this.#connection.act("columns", { columns: [...new Set(columns)] });
    };
    const example = view.preview.map((row) => row.cells[index]).find(Boolean);
    return html`
      <label class="chip" title=${example ?? nothing}>
        <input type="checkbox" .checked=${live(isChosen)} @change=${toggle}><bdi>${name}</bdi>
      </label>`;
  }

  /** The form follows the server, as after a change in another tab, unless it holds something that was typed here. */
  #fill(wire) {
    const isFirst = this.#loaded === null;
    if (wire === this.#loaded || (!isFirst && toJson(this.#editor.peek()) !== this.#saved)) return;
    const questions = parseJson(wire);
    this.#editor.load(questions.size ? questions : { answer: { type: "noul" } });
    [this.#loaded, this.#saved] = [wire, toJson(this.#editor.peek())];
    const kept = JSON.parse(sessionStorage.getItem(DRAFT));
    if (isFirst && kept?.wire === wire) this.#editor.draft = kept.draft;
  }

  #edited() {
    sessionStorage.setItem(DRAFT, JSON.stringify({ wire: this.#loaded, draft: { cards: this.#editor.draft.cards } }));
    this.#redraw();
  }
}

function previewRow(view, row) {
  const cell = (name) => html`
    <div class="part">
      ${view.columns.length > 1 ? html`<bdi class="quiet">${name}</bdi>` : nothing}
      <div class="user-text">${row.cells[view.headings.indexOf(name)]}</div>
    </div>`;
  const answer = (question, index) => {
    const suggestion = row.suggestions[index];
    const text = suggestion
      ? html`<strong><bdi>${question.options[suggestion.ranked[0]].name}</bdi></strong> <span class="quiet">${percent(suggestion.confidence)}</span>`
      : html`<span class="quiet">waiting…</span>`;
    return html`<span class="answer ${suggestion ? "ready" : ""}"><bdi class="quiet">${question.id}</bdi> ${text}</span>`;
  };
  return html`
    <li>
      ${view.columns.map(cell)}
      ${row.error ? html`<p class="problem">${row.error}</p>` : html`<div class="line">${view.questions.map(answer)}</div>`}
    </li>`;
}
