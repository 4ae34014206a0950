// The form, and the request that it stands for.

import { byId, fromTemplate } from "./dom.js";
import { RawJson } from "./snippets.js";

const FIELDS = ["id", "type", "instructions", "criteria", "examples"];
const HINTS = {
  choice: "Options, one a line, as “key” or “key: description”",
  score: "Levels, one a line, lowest first",
  noul: "Optional: “true: what yes means” and “false: what no means”",
};

export function load(preset) {
  byId("state").value = preset.state;
  byId("state-is-json").checked = Boolean(preset.isJson);
  byId("questions").replaceChildren(...preset.questions.map(questionCard));
}

export function addQuestion() {
  const taken = typedQuestions().map((question) => question.id);
  let number = taken.length + 1;
  while (taken.includes(`question_${number}`)) number += 1;
  const card = questionCard({ id: `question_${number}`, type: "noul" });
  byId("questions").append(card);
  card.querySelector(".instructions").focus();
}

/** Throws an Error that says what to correct. Maps keep the order typed, where an object would sort keys like "2". */
export function currentRequest() {
  const questions = typedQuestions().map((typed) => [typed.id, question(typed)]);
  // With none, a server that has a fitted folder asks that folder's questions.
  return { model: "jev-latest", state: state(), ...(questions.length && { questions: uniqueMap(questions, "The id") }) };
}

function questionCard(values) {
  const card = fromTemplate("question");
  const part = (name) => card.querySelector(`.${name}`);
  const showHint = () => (part("hint").textContent = HINTS[part("type").value]);
  for (const name of FIELDS) part(name).value = values[name] ?? "";
  showHint();
  card.querySelector("details").open = Boolean(values.examples);
  part("type").addEventListener("change", showHint);
  part("remove").addEventListener("click", () => {
    card.remove();
    byId("add").focus();
  });
  return card;
}

function typedQuestions() {
  return [...byId("questions").children].map((card) =>
    Object.fromEntries(FIELDS.map((name) => [name, card.querySelector(`.${name}`).value.trim()])),
  );
}

function state() {
  const text = byId("state").value;
  if (!byId("state-is-json").checked) return text;
  try {
    JSON.parse(text);
  } catch (error) {
    throw new Error(`The state is not JSON (${error.message}). Correct it, or clear the JSON box.`);
  }
  return new RawJson(text.trim());
}

function question({ id, type, instructions, criteria, examples }) {
  const fields = { type };
  if (instructions) fields.instructions = instructions;
  if (type === "score") fields.criteria = lines(criteria);
  else if (type === "choice" || criteria) fields.criteria = uniqueMap(lines(criteria).map(option), `In ${id}, the key`);
  if (examples) fields.examples = lines(examples).map((line) => example(line, id, type));
  return fields;
}

function option(line) {
  const [, key, description] = line.match(/^(.*?)(?::(?:\s+(.*))?)?$/s);
  return [key.trim(), description || null];
}

function example(line, id, type) {
  const [, text, answer] = line.match(/^(.*)=>(.+)$/s)?.map((piece) => piece.trim()) ?? [];
  if (!answer) throw new Error(`In ${id}, the example “${line}” has no answer. End it with “=> answer”.`);
  return { state: text, answer: type === "noul" && /^(true|false)$/.test(answer) ? answer === "true" : answer };
}

function lines(text) {
  return text.split("\n").map((line) => line.trim()).filter(Boolean);
}

function uniqueMap(entries, what) {
  const map = new Map();
  for (const [key, value] of entries) {
    if (map.has(key)) throw new Error(`${what} “${key}” appears twice. Rename one.`);
    map.set(key, value);
  }
  return map;
}
