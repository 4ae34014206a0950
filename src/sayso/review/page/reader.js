// One row at a time, with its questions. Teach, Check and Finish all show rows this way.

import { html, live, nothing, repeat } from "../shared/lit.js";
import { own, percent } from "./parts.js";

const NUMBERED = 9;

export class Reader {
  #connection;
  #redraw;
  #identity = null;
  #picks = [];
  #suggestions = [];
  #active = 0;
  #search = "";
  #highlighted = 0;
  #hint = "";
  #wantsFocus = false;

  constructor(connection, redraw) {
    [this.#connection, this.#redraw] = [connection, redraw];
    document.addEventListener("keydown", (event) => this.#onKey(event));
  }

  get #view() {
    return this.#connection.view;
  }

  /** For each question: the person's pick, their earlier answer or the suggestion. Undefined if there is none. */
  get #answers() {
    return this.#view.questions.map((_, index) => this.#picks[index] ?? this.#view.card.answers[index] ?? this.#suggestions[index]?.ranked[0]);
  }

  render() {
    const { card, questions, screen } = this.#view;
    this.#follow(card);
    const isAsSuggested = this.#answers.every((answer, index) => answer !== undefined && answer === this.#suggestions[index]?.ranked[0]);
    const part = ({ name, text }) => html`
      <div class="part">${card.parts.length > 1 ? html`<bdi class="quiet">${name}</bdi>` : nothing}<div class="user-text">${text}</div></div>`;
    return html`
      <section id="reader" class="panel" tabindex="-1" aria-label="The row to answer" data-row=${card.key}>
        <div aria-live="polite" aria-atomic="true">
          <div class="quiet place">${card.place}</div>
          <div id="text" tabindex="0" role="group" aria-label="Text">${card.parts.map(part)}</div>
          <span class="spoken">${this.#spokenSuggestions()}</span>
        </div>
        ${card.error ? html`<p class="notice warn">The model could not read this row: ${card.error} You can still answer it.</p>` : nothing}
        ${questions.map((question, index) => this.#question(question, index))}
        <p class="problem" role="alert" ?hidden=${!this.#hint}>${this.#hint}</p>
        <div class="line actions">
          ${screen === "check" && questions.length === 1 ? nothing : html`
            <button id="save" type="button" class="primary" aria-keyshortcuts="Enter" @click=${(click) => once(click, () => this.#save())}>
              ${isAsSuggested ? "That’s right" : "Save"} <kbd>Enter</kbd>
            </button>`}
          <button id="skip" type="button" aria-keyshortcuts="S" @click=${(click) => once(click, () => this.#send([]))}>Skip <kbd>S</kbd></button>
          ${this.undoButton()}
          ${questions.length > 1 ? html`<span class="quiet keys"><kbd>↑</kbd> <kbd>↓</kbd> another question</span>` : nothing}
        </div>
      </section>`;
  }

  undoButton() {
    return html`
      <button id="undo" type="button" aria-keyshortcuts="U" aria-disabled=${this.#view.last_label === null} @click=${() => this.#undo()}>
        Undo <kbd>U</kbd>
      </button>`;
  }

  /** Call it once the page is drawn. Enter would otherwise press whichever button was clicked last. */
  placeFocus() {
    const reader = document.querySelector("#reader");
    if (!reader) this.#identity = null;
    if (!reader || !this.#wantsFocus) return;
    this.#wantsFocus = false;
    const question = reader.querySelector(".asked.active");
    // With no suggestion to accept, typing is the quickest way through a long list.
    const search = this.#view.screen === "check" && matchMedia("(pointer: fine)").matches && question.querySelector(".search");
    (search || reader).focus({ preventScroll: true });
    const isNewRow = this.#picks.length === 0 && this.#active === 0;
    if (isNewRow) reader.querySelector("#text").scrollTop = 0;
    (isNewRow ? reader.querySelector(".place") : question).scrollIntoView({ block: "nearest" });
    question.querySelector(".options").scrollTop = 0;
  }

  #follow(card) {
    const identity = [this.#view.screen, this.#view.version, card.key].join();
    if (identity !== this.#identity) {
      [this.#identity, this.#picks, this.#suggestions, this.#hint] = [identity, [], [], ""];
      const isOpen = (answer, index) => answer === null && !card.suggestions[index]?.accepted;
      this.#activate(Math.max(0, card.answers.findIndex(isOpen)));
    }
    // A suggestion that has been shown never changes under the person's fingers.
    this.#suggestions = card.suggestions.map((suggestion, index) => this.#suggestions[index] ?? suggestion);
  }

  #spokenSuggestions() {
    const spoken = (question, index) => {
      const suggestion = this.#suggestions[index];
      return suggestion ? `${question.wording} Suggested: ${question.options[suggestion.ranked[0]].name}. ` : "";
    };
    return this.#view.questions.map(spoken).join("");
  }

  #question(question, index) {
    const { card } = this.#view;
    const [isActive, isLong, misfit] = [index === this.#active, question.options.length > NUMBERED, card.misfits[index]];
    const listed = this.#listed(index);
    const search = html`
      <input class="search" type="search" dir="auto" autocomplete="off" aria-label="Search the answers" aria-keyshortcuts="/"
        placeholder="Search ${question.options.length} answers  ( / )" .value=${live(isActive ? this.#search : "")}
        @focus=${() => isActive || this.#type(index, "")} @input=${(event) => this.#type(index, event.target.value)}>
      <span class="spoken" role="status">${isActive && this.#search ? (question.options[listed[this.#highlighted]]?.name ?? "No match") : ""}</span>`;
    return html`
      <fieldset class="asked ${isActive ? "active" : ""}" data-question=${question.id}>
        <legend class="user-text">${question.wording}</legend>
        ${misfit === null ? nothing : html`<p class="notice warn">Before the question changed, you answered ${own({ true: "Yes", false: "No" }[typeof misfit === "boolean" ? misfit : ""] ?? misfit)}.</p>`}
        ${isLong ? search : nothing}
        <div class="options ${isLong ? "long" : ""}">
          ${repeat(listed, (option) => option, (option, place) => this.#option(index, option, place))}
          ${listed.length ? nothing : html`<span class="quiet">No answer has those letters.</span>`}
        </div>
        ${card.is_waiting && !this.#suggestions[index] ? html`<span class="quiet waiting">A suggestion is on its way. You need not wait for it.</span>` : nothing}
      </fieldset>`;
  }

  #option(index, option, place) {
    const { name, about } = this.#view.questions[index].options[option];
    const suggestion = this.#suggestions[index];
    const isActive = index === this.#active;
    const key = isActive && place < NUMBERED && !this.#search ? String(place + 1) : "";
    const isHighlighted = isActive && this.#search && place === this.#highlighted;
    return html`
      <button type="button" class="option ${isHighlighted ? "highlighted" : ""}" aria-pressed=${this.#answers[index] === option}
        aria-keyshortcuts=${key || nothing} @click=${(click) => once(click, () => this.#pick(index, option))}>
        <kbd aria-hidden="true" class=${key ? "" : "unused"}>${key}</kbd>
        <span class="words">
          <bdi class="name">${name}</bdi>
          ${suggestion?.ranked[0] === option ? html`<span class="tag">${suggestion.accepted ? "accepted" : "suggested"} · ${percent(suggestion.confidence)}</span>` : nothing}
          ${about ? html`<span class="quiet user-text about">${about}</span>` : nothing}
        </span>
      </button>`;
  }

  /** A short list keeps its order, so that each answer keeps its digit. A long one starts with the likeliest. */
  #listed(index) {
    const { options } = this.#view.questions[index];
    const all = options.map((_, option) => option);
    if (options.length <= NUMBERED) return all;
    const words = index === this.#active ? plain(this.#search).split(" ").filter(Boolean) : [];
    const first = [this.#answers[index], ...(this.#suggestions[index]?.ranked ?? [])].filter((option) => option !== undefined);
    const ordered = [...new Set([...first, ...all])];
    const having = (textOf) => ordered.filter((option) => words.every((word) => plain(textOf(options[option])).includes(word)));
    const exact = ordered.filter((option) => plain(options[option].name) === words.join(" "));
    return [...new Set([...exact, ...having(({ name }) => name), ...having(({ name, about }) => `${name} ${about}`)])];
  }

  #activate(index) {
    [this.#active, this.#search, this.#highlighted, this.#wantsFocus] = [index, "", 0, true];
  }

  #type(index, search) {
    [this.#active, this.#search, this.#highlighted] = [index, search, 0];
    this.#redraw();
  }

  /** The row is saved once a pick leaves nothing to look at. Other suggestions have to be accepted first. */
  #pick(index, option) {
    if (option === undefined || this.#connection.isActing) return;
    const wasBlank = this.#answers[index] === undefined;
    [this.#picks[index], this.#hint] = [option, ""];
    const answers = this.#answers;
    const isAllOwn = answers.every((_, each) => (this.#picks[each] ?? this.#view.card.answers[each]) !== null);
    if (answers.length === 1 || (wasBlank && isAllOwn)) return this.#save();
    this.#activate(Math.min(index + 1, answers.length - 1));
    this.#redraw();
  }

  #save() {
    const blank = this.#answers.indexOf(undefined);
    if (blank < 0) return this.#send(this.#answers);
    this.#hint = "Choose an answer to every question, or skip the row.";
    this.#activate(blank);
    this.#redraw();
  }

  #send(answers) {
    this.#connection.act("label", { version: this.#view.version, row: this.#view.card.key, answers });
  }

  #undo() {
    if (this.#view.last_label !== null) this.#connection.act("undo", { label: this.#view.last_label });
  }

  #onKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !document.querySelector("#undo")) return;
    const action = event.target.matches(".search") ? this.#searchAction(event) : this.#action(event);
    if (!action) return;
    event.preventDefault();
    if (!event.repeat || event.key.startsWith("Arrow")) action(); // A key that is held down would answer rows unread.
  }

  #action(event) {
    // With another alphabet or the French layout, a key is known by its place.
    const key = event.key === "/" ? "/" : (event.code.match(/^Digit(\d)$/)?.[1] ?? (/^[ -~]+$/.test(event.key) ? event.key : event.code.replace("Key", ""))).toLowerCase();
    if (key === "u") return () => this.#undo();
    if (!document.querySelector("#reader")) return null;
    const { questions } = this.#view;
    const move = (step) => () => {
      this.#activate((this.#active + step + questions.length) % questions.length);
      this.#redraw();
    };
    const search = document.querySelector(".asked.active .search");
    if (/^[1-9]$/.test(key)) return () => this.#pick(this.#active, this.#listed(this.#active)[key - 1]);
    if ((key === "y" || key === "n") && questions[this.#active].is_noul) return () => this.#pick(this.#active, key === "y" ? 0 : 1);
    if (key === "enter" && !event.target.matches("button, a, summary")) return () => this.#save();
    if (key === "s") return () => this.#send([]);
    if (key === "/" && search) return () => search.focus();
    const movesBetweenQuestions = questions.length > 1 && event.target.id !== "text";
    return movesBetweenQuestions && { arrowdown: move(1), arrowup: move(-1) }[key];
  }

  #searchAction(event) {
    const listed = this.#listed(this.#active);
    const move = (step) => () => {
      this.#highlighted = Math.max(0, Math.min(this.#highlighted + step, listed.length - 1));
      this.#redraw();
      document.querySelector(".option.highlighted")?.scrollIntoView({ block: "nearest" });
    };
    const leave = () => {
      this.#type(this.#active, "");
      document.querySelector("#reader").focus({ preventScroll: true });
    };
    if (event.key === "Escape") return leave;
    if (!this.#search) return ["Enter", "ArrowDown", "ArrowUp"].includes(event.key) && this.#action(event);
    return { Enter: () => this.#pick(this.#active, listed[this.#highlighted]), ArrowDown: move(1), ArrowUp: move(-1) }[event.key];
  }
}

/** The second click of a double click would land on the next row. */
function once(click, action) {
  if (click.detail < 2) action();
}

function plain(text) {
  return text.normalize("NFKD").replace(/\p{M}/gu, "").replace(/[_\-\s]+/g, " ").toLowerCase();
}
