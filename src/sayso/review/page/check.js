// Check: name the error that can be borne, read a random sample with no suggestions, and get the verdict.

import { html, nothing } from "../shared/lit.js";
import { count, number, percent, skippedButton, verdicts, waiting } from "./parts.js";

const USUAL_ERROR = 0.05;

export class CheckScreen {
  #connection;
  #reader;
  #redraw;
  #isChoosing = false;
  #choice = null;
  #readsOn = false;

  constructor(connection, reader, redraw) {
    [this.#connection, this.#reader, this.#redraw] = [connection, reader, redraw];
  }

  render(view) {
    if (view.job === "check") {
      return waiting(this.#connection, "Working out the result", "sayso learns from your answers, and tests itself on rows that it set aside. This can take a few minutes.");
    }
    if (view.max_error === null || this.#isChoosing) return this.#choosing(view);
    if (view.result?.is_current && !(this.#readsOn && view.card)) return this.#result(view);
    return view.card && (view.read < view.target || this.#readsOn) ? this.#reading(view) : this.#ready(view);
  }

  #choosing(view) {
    const chosen = this.#choice ?? view.max_error ?? USUAL_ERROR;
    const plan = ({ max_error: rate, rows }) => html`
      <label class="plan">
        <input type="radio" name="rate" value=${rate} .checked=${rate === chosen} @change=${() => (this.#choice = rate)}>
        <span><strong>1 in ${Math.round(1 / rate)}</strong> <span class="quiet">(${percent(rate)})</span></span>
        <span>${rows >= view.file.states ? "takes the whole file" : rows <= view.read ? "you have read enough" : `read about ${count(rows - view.read, view.read ? "more row" : "row")}`}</span>
      </label>`;
    const start = async (event) => {
      event.preventDefault();
      if (await this.#connection.act("goal", { max_error: this.#choice ?? chosen })) this.#set({ isChoosing: false });
    };
    return html`
      <form class="panel single" @submit=${start}>
        <h2 tabindex="-1">How many wrong answers can you bear?</h2>
        <p>
          You will answer rows drawn at random, with no suggestions. sayso then compares its answers with yours, and works out
          which of them can be accepted unread. Fewer mistakes take more reading.
        </p>
        <fieldset><legend>Of the accepted answers, at most this many may be wrong</legend>${view.plans.map(plan)}</fieldset>
        <div class="line actions">
          <button id="begin" class="primary">Start the check</button>
          <a href=${this.#connection.linkTo("finish")}>Finish without a check</a>
        </div>
      </form>`;
  }

  #reading(view) {
    const target = Math.min(view.target, view.file.states);
    return html`
      <div class="with-aside">
        ${this.#reader.render()}
        <aside class="panel" aria-label="How it is going">
          <div><span id="read" class="figure">${number(view.read)}</span> of about ${count(target, "row")}</div>
          <progress aria-label="Rows read" max=${target} value=${view.read}></progress>
          ${view.is_outdated ? html`<p class="notice warn">The file, the questions or an answer changed, so the last check no longer holds. The rows that you read still count.</p>` : nothing}
          <p>These rows are drawn at random. Suggestions are hidden, so that they cannot sway you.</p>
          <p class="quiet">Answer every row if you can. One that you skip counts as a mistake of sayso’s.</p>
          ${view.read >= view.target ? this.#testButton() : nothing} ${skippedButton(this.#connection)} ${this.#rateButton(view)}
        </aside>
      </div>`;
  }

  #ready(view) {
    const isAllRead = !view.card && !view.skipped;
    const outlook = view.read >= view.target
      ? `That is enough to test for an error of at most ${percent(view.max_error)}.`
      : `That is the whole file, but may be too few to show an error of at most ${percent(view.max_error)}.`;
    return html`
      <section class="panel single">
        <h2 tabindex="-1">${isAllRead ? "You have answered every row yourself" : `You have read ${count(view.read, "random row")}`}</h2>
        <p>${isAllRead ? "So this file needs no check. The result would tell you what to expect on other files like it." : outlook}</p>
        ${view.skipped ? html`<p class="notice warn">You skipped ${number(view.skipped)} of them. Each counts as a mistake if sayso would accept it.</p>` : nothing}
        ${this.#earlierCheck(view)}
        <div class="line actions">
          ${this.#testButton()} ${skippedButton(this.#connection)}
          ${view.card ? html`<button id="more" type="button" @click=${() => this.#set({ readsOn: true })}>Read more first</button>` : nothing}
          ${this.#rateButton(view)} ${this.#reader.undoButton()}
        </div>
      </section>`;
  }

  #result(view) {
    const { result } = view;
    const passed = result.verdicts.filter((verdict) => verdict?.certified).length;
    const more = view.card ? view.target - view.read : 0;
    const whyNot = (verdict) => {
      if (!verdict) return "Your answers so far are too few, or all the same. Teach it some rows with other answers.";
      if (verdict.more_rows_needed && !view.card) return "The file has too few rows to show that. Allow more error.";
      if (verdict.more_rows_needed) return `Reading about ${count(verdict.more_rows_needed, "more row")} is likely to settle it.`;
      if (!verdict.look) return "It does no better than always giving the commonest answer. Teach it some rows with other answers.";
      if (view.skipped) return "The rows that you skipped count as mistakes. Answer them, teach it more, or allow more error.";
      return "It makes too many mistakes, and more checking will not change that. Teach it more, or allow more error.";
    };
    const link = (screen, text, isPrimary) => html`<a id=${screen} class="button ${isPrimary ? "primary" : ""}" href=${this.#connection.linkTo(screen)}>${text}</a>`;
    return html`
      <section id="result" class="panel single">
        <h2 tabindex="-1">The result</h2>
        ${verdicts(view.questions, result, whyNot)}
        ${passed ? html`<p>sayso is 95% sure of this limit. It marks the accepted answers, and leaves the others to you.</p>` : this.#earlierCheck(view)}
        ${passed && view.file.states < view.file.rows ? html`<p class="quiet">In these figures, rows with the same text count once.</p>` : nothing}
        <div class="line actions">
          ${link("finish", "Next: finish", passed)}
          ${more > 0 ? html`<button id="more" type="button" class=${passed ? "" : "primary"} @click=${() => this.#set({ readsOn: true })}>Read ${number(more)} more</button>` : nothing}
          ${skippedButton(this.#connection)} ${link("teach", "Teach it more", !passed && more <= 0)} ${this.#rateButton(view)}
        </div>
        <details>
          <summary>The statistics</summary>
          ${result.verdicts.map((verdict, index) => verdict && html`<p><bdi>${view.questions[index].id}</bdi>: ${verdict.summary}</p>`)}
          <p>You may check as often as you like. Each try makes the next test a little stricter, so that luck cannot pass it.</p>
        </details>
      </section>`;
  }

  #earlierCheck(view) {
    return view.kept_error ? html`<p class="notice good">Your earlier check at ${percent(view.kept_error)} still holds, and is used until another passes.</p>` : nothing;
  }

  #testButton() {
    const test = async () => (await this.#connection.act("start", { job: "check" })) && this.#set({ readsOn: false });
    return html`<button id="test" type="button" class="primary" @click=${test}>See the result</button>`;
  }

  #rateButton(view) {
    return html`<button id="rate" type="button" @click=${() => this.#set({ isChoosing: true })}>Change the ${percent(view.max_error)} limit</button>`;
  }

  #set({ isChoosing = false, readsOn = false }) {
    [this.#isChoosing, this.#readsOn, this.#choice] = [isChoosing, readsOn, null];
    this.#redraw();
  }
}
