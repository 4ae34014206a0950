// Teach: answer the rows that teach most, and see whether it still helps.

import { html, nothing } from "../shared/lit.js";
import { count, number, percent, skippedButton } from "./parts.js";

// It has settled when, over this many fits in a row, the answers changed on less than this share of the rows.
const SETTLED_FITS = 2;
const SETTLED_SHARE = 0.03;
const LEAST_LABELS = 40;

export function teachScreen(connection, reader) {
  const { view } = connection;
  const recent = view.progress.slice(-SETTLED_FITS);
  const isSettled = view.answered >= LEAST_LABELS && recent.length === SETTLED_FITS && recent.every(({ changed }) => changed !== null && changed < SETTLED_SHARE);
  const finished = html`
    <section class="panel">
      <h2 tabindex="-1">There are no more rows to teach</h2>
      <p>You have seen every row of the file.</p>
      <div class="line"><a class="button primary" href=${connection.linkTo("finish")}>Finish</a>${reader.undoButton()}</div>
    </section>`;
  return html`
    <div class="with-aside">
      ${view.card ? reader.render() : finished}
      <aside class="panel" aria-label="How it is going">
        <div><span id="answered" class="figure">${number(view.answered)}</span> ${view.answered === 1 ? "row" : "rows"} answered</div>
        ${view.progress.length ? learning(view.progress, isSettled) : html`
          <p>Accept the suggestion or correct it. sayso picks the rows that it will learn most from, so expect hard ones.</p>
          <p class="quiet">It starts to learn after a few different answers. About 100 rows are often enough.</p>`}
        ${skippedButton(connection)}
        <a id="next" class="button ${isSettled ? "primary" : ""}" href=${connection.linkTo("check")}>Next: check it</a>
      </aside>
    </div>`;
}

function learning(history, isSettled) {
  const { expected, changed } = history.at(-1);
  const point = (each) => `${(100 * each.labels) / Math.max(...history.map(({ labels }) => labels))},${40 * (1 - each.expected)}`;
  return html`
    <div id="learning">
      <h3>${isSettled ? "It has settled" : "It is still learning"}</h3>
      ${changed === null ? nothing : html`<p>Your last few answers changed its mind on ${percent(changed)} of the other rows.</p>`}
      ${isSettled ? html`<p>More teaching may add little. This is a good time to check.</p>` : nothing}
    </div>
    <figure ?hidden=${history.length < 2}>
      <svg viewBox="0 0 100 40" preserveAspectRatio="none" role="img"
        aria-label="From ${percent(history[0].expected)} after ${count(history[0].labels, "row")}, to ${percent(expected)} now">
        <polyline points=${history.map(point).join(" ")}></polyline>
      </svg>
      <figcaption class="quiet">How sure it is of the other rows: ${percent(expected)}. The check measures how often it is right.</figcaption>
    </figure>`;
}
