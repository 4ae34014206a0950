// An answer's bars, and for each prompt behind it, the sliders that turn logits into probabilities.

import { fromTemplate } from "./dom.js";

const SLIDER_MARGIN = 5;

const percent = (share) => `${(share * 100).toFixed(1)}%`;

export function answerCard(id, answer, readings = [], reasoning = "") {
  const { verdict, rows, nameOf } = describe(answer);
  const notes = [
    answer.confidence === undefined ? "" : `confidence ${answer.confidence.toFixed(2)}`,
    { true: "accepted", false: "not accepted" }[answer.x_accepted],
    answer.x_missing_labels && `estimated: ${answer.x_missing_labels.map(nameOf).join(", ")}`,
  ];
  const card = fromTemplate("answer", { id, verdict, reasoning, aside: notes.filter(Boolean).join(" · ") });
  for (const [key, probability] of rows) {
    const bar = fromTemplate("bar", { name: nameOf(key) });
    showShare(bar, probability);
    card.querySelector(".bars").append(bar);
  }
  readings.forEach((reading, index) => {
    const title = readings.length > 1 ? `Prompt ${index + 1} of ${readings.length}` : "Prompt";
    card.append(readingPanel(reading, title, nameOf, answer));
  });
  return card;
}

function describe(answer) {
  if (answer.type === "noul") {
    const rows = [["true", answer.noul], ["false", 1 - answer.noul]];
    const nameOf = (key) => ({ true: "yes", false: "no" })[key] ?? key;
    return { verdict: answer.noul > 0.5 ? "yes" : "no", rows, nameOf };
  }
  const rows = Object.entries(answer.probabilities);
  if (answer.type === "score") {
    const verdict = `${answer.score.toFixed(2)} on a scale of 0 to ${rows.length - 1}`;
    return { verdict, rows, nameOf: (key) => `${key} ${answer.legend[key] ?? ""}` };
  }
  return { verdict: answer.choice, rows: rows.sort((one, other) => other[1] - one[1]), nameOf: (key) => key };
}

function readingPanel(reading, title, nameOf, answer) {
  const tokens = reading.token_ids.length ? ` (${reading.token_ids.length} tokens)` : "";
  const panel = fromTemplate("reading", { prompt: reading.prompt, reply: reading.reply ?? "" });
  // JSON has no minus infinity, so a label that is impossible arrives as null.
  const measured = Object.entries(reading.logits).filter(([, logit]) => logit !== null);
  panel.querySelector("summary").textContent = `${title}${tokens} and its ${measured.length ? "logits" : "reply"}`;
  if (measured.length) panel.append(sliderPanel(measured, reading.label_mass, nameOf, temperatureBehind(answer, measured)));
  return panel;
}

/** The temperature at which these logits give exactly this answer, or 1 where more went into the answer than that. */
function temperatureBehind({ probabilities = {} }, measured) {
  const givesAnswer = (temperature) =>
    softmax(measured.map(([, logit]) => logit / temperature)).every(
      (share, index) => Math.abs(share - probabilities[measured[index][0]]) < 1e-9,
    );
  const sliderStops = Array.from({ length: 100 }, (_, index) => (index + 1) / 10);
  return [1, ...sliderStops].find(givesAnswer) ?? 1;
}

function sliderPanel(measured, labelMass, nameOf, firstTemperature) {
  const mass = labelMass === null ? "" : `The labels held ${percent(labelMass)} of the next token's probability.`;
  const panel = fromTemplate("sliders", { mass });
  const logits = measured.map(([, logit]) => logit);
  const [min, max] = [Math.floor(Math.min(...logits)) - SLIDER_MARGIN, Math.ceil(Math.max(...logits)) + SLIDER_MARGIN];
  const rows = measured.map(([key]) => fromTemplate("logit", { name: nameOf(key) }));
  const sliders = rows.map((row, index) =>
    Object.assign(row.querySelector("input"), { min, max, ariaLabel: `Logit of ${nameOf(measured[index][0])}` }),
  );
  const temperature = panel.querySelector(".temperature");

  function update() {
    const shares = softmax(sliders.map((slider) => slider.valueAsNumber / temperature.valueAsNumber));
    rows.forEach((row, index) => {
      const logit = sliders[index].valueAsNumber.toFixed(2);
      row.querySelector(".number").textContent = logit;
      sliders[index].ariaValueText = `${logit}, ${percent(shares[index])}`;
      showShare(row, shares[index]);
    });
    panel.querySelector(".degrees").textContent = temperature.valueAsNumber.toFixed(1);
  }

  function reset() {
    sliders.forEach((slider, index) => (slider.value = logits[index]));
    temperature.value = firstTemperature;
    update();
  }

  panel.querySelector(".logits").append(...rows);
  panel.addEventListener("input", update);
  panel.querySelector(".reset").addEventListener("click", reset);
  reset();
  return panel;
}

function softmax(logits) {
  const peak = Math.max(...logits);
  const weights = logits.map((logit) => Math.exp(logit - peak));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  return weights.map((weight) => weight / total);
}

function showShare(row, share) {
  row.querySelector(".fill").style.width = percent(share);
  row.querySelector(".share").textContent = percent(share);
}
