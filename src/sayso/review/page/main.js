// The frame around the four screens: the steps, what is going on behind them, and what went wrong.

import { html, nothing, render } from "../shared/lit.js";
import { AskScreen } from "./ask.js";
import { CheckScreen } from "./check.js";
import { Connection } from "./connection.js";
import { finishScreen } from "./finish.js";
import { count, own, progress } from "./parts.js";
import { Reader } from "./reader.js";
import { teachScreen } from "./teach.js";

const STEPS = { ask: "Ask", teach: "Teach", check: "Check", finish: "Finish" };
const JOB_SCREENS = { check: "check", write: "finish" };

const connection = new Connection(draw);
const reader = new Reader(connection, draw);
const ask = new AskScreen(connection, draw);
const check = new CheckScreen(connection, reader, draw);
let lastHeading = null;

async function goTo(screen) {
  if (connection.view.screen !== "ask" || (await ask.save())) location.hash = connection.linkTo(screen);
}

function draw() {
  const { view, outage, problem } = connection;
  render(html`
    ${view ? header(view) : nothing}
    <main>
      <div class="alerts" role="alert">
        ${[outage, problem].filter(Boolean).map((text) => html`<p class="notice bad">${text}</p>`)}
        ${view?.errors.map(backgroundError)}
        ${view?.lost_columns.map(lostColumn)}
      </div>
      ${view ? [view.reworded.map(rewording), currentScreen(view)] : outage ? nothing : html`<progress aria-label="Loading"></progress>`}
    </main>
    <footer>${view && !outage && JOB_SCREENS[view.job] !== view.screen ? view.activities.map(progress) : nothing}</footer>`, document.body);
  if (!view) return;
  document.title = `${STEPS[view.screen]} · ${view.file.name} · sayso`;
  // A screen reader has to hear that the screen changed, and the keyboard must not lose its place.
  const heading = document.querySelector("main h2");
  if (heading !== lastHeading) {
    heading?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  lastHeading = heading;
  reader.placeFocus();
}

function header(view) {
  const step = ([screen, name], index) => {
    const follow = (click) => {
      click.preventDefault();
      goTo(screen);
    };
    return html`
      <li><a href=${connection.linkTo(screen)} aria-current=${screen === view.screen ? "step" : nothing} @click=${follow}>
        <span class="step-number" aria-hidden="true">${index + 1}</span>${name}</a></li>`;
  };
  return html`
    <header>
      <div><h1><bdi>${view.file.name}</bdi></h1><span class="quiet">${count(view.file.rows, "row")} · sayso review</span></div>
      <nav aria-label="Steps"><ol>${Object.entries(STEPS).map(step)}</ol></nav>
    </header>`;
}

function currentScreen(view) {
  switch (view.screen) {
    case "ask": return ask.render(view, goTo);
    case "teach": return teachScreen(connection, reader);
    case "check": return check.render(view);
    case "finish": return finishScreen(connection, reader);
  }
}

function backgroundError(message) {
  return html`<p class="notice bad">${message} <button type="button" class="retry" @click=${() => connection.act("retry")}>Try again</button></p>`;
}

function lostColumn(name) {
  return html`<p class="notice warn">The column ${own(name)} has gone from the file, so another is read. Choose the columns under Ask.</p>`;
}

function rewording({ question, answers }) {
  const settle = (keep) => connection.act("rewording", { question, keep });
  return html`
    <div class="notice line reworded" role="status">
      <span>${own(question)} has changed since you answered it for ${count(answers, "row")}. Do those answers still hold?</span>
      <button type="button" @click=${() => settle(true)}>Yes, keep them</button>
      <button type="button" @click=${() => settle(false)}>No, ask me again</button>
    </div>`;
}

draw();
