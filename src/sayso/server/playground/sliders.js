// The sliders that turn one prompt's logits into probabilities.

import { html, live, render } from "../shared/lit.js";

const MARGIN = 5;

export const percent = (share, digits = 1) => `${(share * 100).toFixed(digits)}%`;

export function shareCells(share) {
  return html`<span class="track"><span class="fill" .style=${`width: ${percent(share)}`}></span></span><span class="share">${percent(share)}</span>`;
}

/** An element that renders itself again as its sliders move. `measured` has each label's key and logit. */
export function sliderPanel(measured, labelMass, nameOf, answer) {
  const panel = document.createElement("div");
  const firstLogits = measured.map(([, logit]) => logit);
  const [min, max] = [Math.floor(Math.min(...firstLogits)) - MARGIN, Math.ceil(Math.max(...firstLogits)) + MARGIN];
  const firstTemperature = temperatureBehind(answer, measured);

  function show(logits, temperature) {
    const shares = softmax(logits.map((logit) => logit / temperature));
    const row = ([key], index) => html`
      <div class="row logit">
        <bdi class="name">${nameOf(key)}</bdi>
        <input type="range" step="any" min=${min} max=${max} .value=${live(String(logits[index]))}
          aria-label="Logit of ${nameOf(key)}" aria-valuetext="${logits[index].toFixed(2)}, ${percent(shares[index])}"
          @input=${({ target }) => show(logits.with(index, target.valueAsNumber), temperature)}>
        <span class="number">${logits[index].toFixed(2)}</span>${shareCells(shares[index])}
      </div>`;
    const sliders = html`
      <p class="quiet">
        A label's share is e<sup>logit ÷ temperature</sup>, over the sum of that for every label.
        ${labelMass === null ? "" : `The labels held ${percent(labelMass)} of the next token's probability.`}
        Where the answer above differs, it is further corrected, or combines several prompts.
      </p>
      <div class="logits">${measured.map(row)}</div>
      <div class="line">
        <label class="inline">Temperature
          <input class="temperature" type="range" min="0.1" max="10" step="0.1" .value=${live(String(temperature))}
            @input=${({ target }) => show(logits, target.valueAsNumber)}>
        </label>
        <span class="degrees number">${temperature.toFixed(1)}</span>
        <button class="reset" type="button" @click=${() => show(firstLogits, firstTemperature)}>Reset</button>
      </div>`;
    render(sliders, panel);
  }

  show(firstLogits, firstTemperature);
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

function softmax(logits) {
  const peak = Math.max(...logits);
  const weights = logits.map((logit) => Math.exp(logit - peak));
  const total = weights.reduce((sum, weight) => sum + weight, 0);
  return weights.map((weight) => weight / total);
}
