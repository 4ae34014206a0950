// Finish: write the labelled file, and work off the rows that were not accepted.

import { html, nothing } from "../shared/lit.js";
import { count, number, own, percent, skippedButton, verdicts, waiting } from "./parts.js";

export function finishScreen(connection, reader) {
  const { view } = connection;
  if (view.job === "write") {
    return waiting(connection, "Answering every row", "You can close this page, or stop and carry on later. What is finished is kept.");
  }
  if (!view.written) return beforeWriting(connection);
  return html`<div class="with-aside">${leftOver(connection, reader)}${summary(connection)}</div>`;
}

function writeButton(connection, text) {
  return html`<button id="write" type="button" class="primary" @click=${() => connection.act("start", { job: "write" })}>${text}</button>`;
}

function beforeWriting(connection) {
  const { view } = connection;
  const unchecked = view.was_certified ? html`<p class="notice">${own(view.answered_by)} was checked on other rows. That holds here only if these are like them.</p>` : html`
    <p class="notice warn">
      No check has passed, so you will not know how often the answers are wrong. <a href=${connection.linkTo("check")}>Check first</a>
    </p>`;
  return html`
    <section class="panel single">
      <h2 tabindex="-1">Write the labelled file</h2>
      ${view.certificate ? verdicts(view.questions, view.certificate, () => "Its answers are written, and marked as not accepted.") : unchecked}
      <p>
        You get a copy of your file, with the answers in new columns.
        ${view.answered ? `Your own answers to ${count(view.answered, "row")} always win, and are marked as a person’s.` : nothing}
        ${view.answered_by ? html`The model ${own(view.answered_by)} answers the rest.` : "sayso answers the rest from what you taught it."}
      </p>
      <p class="quiet">It is saved as <bdi>${view.output}</bdi></p>
      <div class="line actions">${writeButton(connection, "Write the file")}</div>
    </section>`;
}

function leftOver(connection, reader) {
  const { card, written, skipped } = connection.view;
  const hasLimit = written.accepted.some((rows) => rows !== null);
  if (card) {
    return html`
      <div>
        <h2 tabindex="-1" id="left">${hasLimit ? `${count(written.left, "row")} not accepted` : "Look over the least certain rows"}</h2>
        <p class="lead">The least certain come first, and rows with the same text count once. Stop whenever you like.</p>
        ${reader.render()}
      </div>`;
  }
  return html`
    <section class="panel">
      <h2 tabindex="-1" id="left">${written.left > skipped ? "Update the file to get the next rows" : "Nothing is left to read"}</h2>
      <p>${written.left ? `${count(written.left, "row")} still without an answer of yours.` : "Every answer is either yours or accepted."}</p>
      <div class="line">${reader.undoButton()}</div>
    </section>`;
}

function summary(connection) {
  const { written, questions } = connection.view;
  const accepted = (rows, index) => rows === null ? nothing : html`
    <li><bdi>${questions[index].id}</bdi>: ${percent(rows / (written.answered || 1))} accepted or yours</li>`;
  return html`
    <aside id="written" class="panel" aria-label="The labelled file">
      <h3>${written.is_in_full ? "Your file is ready" : "The file lacks your latest work"}</h3>
      ${written.is_in_full
        ? html`<button id="download" type="button" class="primary" @click=${() => connection.download(written.name)}>Download</button>`
        : writeButton(connection, "Update the file")}
      <ul>
        <li>${count(written.rows, "row")}, ${number(written.by_person)} answered by you</li>
        ${written.accepted.map(accepted)}
        ${written.blank ? html`<li>${number(written.blank)} left blank, with no text</li>` : nothing}
        ${written.failed ? html`<li class="problem">${number(written.failed)} failed. The column “error” says why.</li>` : nothing}
      </ul>
      <p class="quiet">Saved as <bdi>${connection.view.output}</bdi></p>
      ${skippedButton(connection)}
      <details>
        <summary>For the command line</summary>
        <p><bdi>${written.folder}</bdi> has ${written.files.join(", ")}. To label another file in the same way:</p>
        <pre>${written.command}</pre>
      </details>
    </aside>`;
}
