// Small pieces that several screens show.

import { html, nothing } from "../shared/lit.js";

export const number = (value) => value.toLocaleString("en");
export const percent = (share) => `${Math.round(100 * share)}%`;
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** A person's own words inside one of our sentences. They keep their own direction. */
export const own = (text) => html`“<bdi>${text}</bdi>”`;

export function duration(seconds) {
  if (seconds < 90) return count(Math.round(seconds), "second");
  return seconds < 5400 ? count(Math.round(seconds / 60), "minute") : count(Math.round(seconds / 3600), "hour");
}

export function progress({ stage, done, total, seconds, seconds_left: left }) {
  const amount = total ? `${number(done)} of ${number(total)}` : done ? count(done, "row") : "";
  const time = left > 5 ? `about ${duration(left)} left` : seconds > 3 ? `${duration(seconds)} so far` : "";
  return html`
    <span class="activity">
      <progress aria-label=${stage} max=${total || nothing} value=${total ? done : nothing}></progress>
      <span>${[stage, amount, time].filter(Boolean).join(" · ")}</span>
    </span>`;
}

/** The screen while the person waits for a job. */
export function waiting(connection, heading, explanation) {
  const { activities } = connection.view;
  return html`
    <section class="panel single" aria-busy="true">
      <h2 tabindex="-1">${heading}</h2>
      <p>${explanation}</p>
      ${(activities.length ? activities : [{ stage: "Starting" }]).map(progress)}
      <div class="line"><button id="stop" type="button" @click=${() => connection.act("stop")}>Stop</button></div>
    </section>`;
}

/** The check's outcome, in a sentence for each question. `whyNot` words a failure. */
export function verdicts(questions, result, whyNot) {
  return questions.map((question, index) => {
    const verdict = result.verdicts[index];
    const sentence = verdict?.certified
      ? html`<strong>About ${percent(verdict.accepted / verdict.held_rows)} of the file can be accepted,</strong>
          and at most ${percent(result.max_error)} of those answers are wrong.`
      : html`<strong>No answers can be accepted yet.</strong> ${whyNot(verdict)}`;
    return html`
      <div class="notice verdict ${verdict?.certified ? "good" : "warn"}">
        <div class="quiet user-text">${question.wording}</div>
        <p>${sentence}</p>
      </div>`;
  });
}

export function skippedButton(connection) {
  const { skipped } = connection.view;
  if (!skipped) return nothing;
  return html`<button id="skipped" type="button" @click=${() => connection.act("skipped")}>Go back to the ${count(skipped, "skipped row")}</button>`;
}
