// An answer's bars, whether a fit accepts it and why, and the prompts behind it.

import { toJson } from "../shared/json.js";
import { html, nothing } from "../shared/lit.js";
import { percent, shareCells, sliderPanel } from "./sliders.js";

const FEATURES = {
  words: "the text's words",
  embedder: "a sentence embedder",
  hidden: "the language model's hidden states",
  readout: "the language model's answer",
};

export function answerCards(ids, { model, answers, x_diagnostics, x_reasoning, x_explanations }) {
  const byId = [x_diagnostics, x_reasoning, x_explanations].map((values) => new Map(Object.entries(values ?? {})));
  return ids.map((id) => answerCard(id, model, answers[id], ...byId.map((values) => values.get(id))));
}

function answerCard(id, model, answer, readings = [], reasoning, explanation) {
  const { verdict, rows, nameOf } = describe(answer);
  const notes = [
    answer.confidence === undefined ? "" : `confidence ${answer.confidence.toFixed(2)}`,
    answer.x_missing_labels && `estimated: ${answer.x_missing_labels.map(nameOf).join(", ")}`,
  ];
  const title = (index) => (readings.length > 1 ? `Prompt ${index + 1} of ${readings.length}` : "Prompt");
  return html`
    <article class="card answer ${answer.x_accepted === false ? "declined" : ""}">
      <h3>
        <bdi class="id">${id}</bdi> <bdi class="verdict">${verdict}</bdi>
        <span class="aside quiet">${notes.filter(Boolean).join(" · ")}</span>
      </h3>
      ${answer.x_accepted === undefined ? nothing : acceptance(answer.x_accepted, Math.max(...rows.map(([, share]) => share)), explanation)}
      <div class="bars">${rows.map(([key, share]) => html`<div class="row"><bdi class="name">${nameOf(key)}</bdi>${shareCells(share)}</div>`)}</div>
      ${explanation ? html`<div class="author quiet">${author(model, explanation)}</div>` : nothing}
      ${textRegion("reasoning", "The model's reasoning", reasoning)}
      ${readings.map((reading, index) => readingPanel(reading, title(index), nameOf, answer))}
    </article>`;
}

function describe(answer) {
  if (answer.type === "noul") {
    const rows = [["true", answer.noul], ["false", 1 - answer.noul]];
    const nameOf = (key) => ({ true: "yes", false: "no" })[key] ?? key;
    return { verdict: answer.noul >= 0.5 ? "yes" : "no", rows, nameOf };
  }
  const rows = Object.entries(answer.probabilities);
  if (answer.type === "score") {
    const verdict = `${answer.score.toFixed(2)} on a scale of 0 to ${rows.length - 1}`;
    const text = (level = "") => (typeof level === "string" ? level : toJson(level));
    return { verdict, rows, nameOf: (key) => `${key} ${text(answer.legend[key])}` };
  }
  return { verdict: answer.choice, rows: rows.sort((one, other) => other[1] - one[1]), nameOf: (key) => key };
}

function acceptance(accepted, probability, explanation) {
  if (accepted) return html`<p class="notice good"><strong>Accepted.</strong> The fit's certified error rate covers this answer.</p>`;
  return html`<p class="notice warn"><strong>Not accepted.</strong> ${whyDeclined(probability, explanation)} Have a person decide.</p>`;
}

function whyDeclined(probability, explanation) {
  // A fit behind another server says only that it declines.
  if (!explanation) return "The fit's certified error rate does not cover this answer.";
  const { familiar, threshold } = explanation;
  if (familiar === false) return "This text is unlike the rows that the fit learnt from, so its confidence means little.";
  if (threshold === null) return "The fit could not certify this answer, so it never accepts it.";
  return `The answer has a probability of ${percent(probability, 2)}, and the fit's confidence threshold is ${percent(threshold, 2)}.`;
}

function author(model, { base_model: base, features }) {
  if (!features.length) return `Answered by ${base}. The fit has not learnt this question.`;
  return `Answered by the fit ${model}, from ${features.map((kind) => FEATURES[kind] ?? `${kind} features`).join(" and ")}.`;
}

function textRegion(name, label, text) {
  return text ? html`<pre class="${name} user-text" tabindex="0" role="region" aria-label=${label}>${text}</pre>` : nothing;
}

function readingPanel(reading, title, nameOf, answer) {
  const tokens = reading.token_ids.length ? ` (${reading.token_ids.length} tokens)` : "";
  // JSON has no minus infinity, so a label that is impossible arrives as null.
  const measured = Object.entries(reading.logits).filter(([, logit]) => logit !== null);
  // A learned readout gives a noul's log-odds, which is the logit of yes when that of no is zero.
  if (answer.type === "noul" && "true" in reading.logits && !("false" in reading.logits)) measured.push(["false", 0]);
  return html`
    <details class="reading">
      <summary>${title}${tokens} and its ${measured.length ? "logits" : "reply"}</summary>
      ${textRegion("prompt", "The rendered prompt", reading.prompt)}
      ${textRegion("reply", "The model's reply", reading.reply)}
      ${measured.length ? sliderPanel(measured, reading.label_mass, nameOf, answer) : nothing}
    </details>`;
}
