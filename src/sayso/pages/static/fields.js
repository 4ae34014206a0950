// Between a question in the wire format and the texts in its form's fields. Nothing here touches the page.
//
// A piece of a field is plain text, unless it is a JSON object, list or string. So the form can hold any question,
// even one whose description is a record or has several lines.

import { RawJson, entriesOf, parseJson, toJson } from "./json.js";

export const BLANK_FIELDS = { id: "", type: "noul", instructions: "", criteria: "", yes: "", no: "", examples: "" };

const MOST = { option: 255, level: 50 };
const YES_OR_NO = new Map(Object.entries({ yes: true, y: true, true: true, 1: true, no: false, n: false, false: false, 0: false }));
const TURN = /^(system|user|assistant):\s*(.*)$/is;

export class FieldError extends Error {
  constructor(field, message) {
    super(message);
    this.field = field;
  }
}

/** A user's text inside a sentence. The isolates keep right-to-left text from reordering the words around it. */
export const quoted = (text) => `“\u2068${text.length > 60 ? `${text.slice(0, 60)}…` : text}\u2069”`;

export function toFields(id, question) {
  const { type, instructions, criteria, examples } = Object.fromEntries(entriesOf(question));
  const fields = { ...BLANK_FIELDS, id, type, instructions: writePiece(instructions, { severalLines: true }) };
  if (type === "choice") fields.criteria = optionsOf(criteria).map(writeOption).join("\n");
  if (type === "score") fields.criteria = criteria.map((level) => writePiece(level)).join("\n");
  if (type === "noul") {
    const sides = new Map(entriesOf(criteria));
    [fields.yes, fields.no] = ["true", "false"].map((side) => writePiece(sides.get(side)));
  }
  fields.examples = (examples ?? []).map(writeExample).join("\n");
  return fields;
}

/** Throws a FieldError that says what to correct. */
export function toQuestion(fields) {
  const question = { type: fields.type };
  if (fields.instructions.trim()) question.instructions = readPiece(fields.instructions);
  const criteria = { choice: readOptions, score: readLevels, noul: readSides }[fields.type](fields);
  if (criteria) question.criteria = criteria;
  else if (!question.instructions) throw new FieldError("instructions", "Write the question that you want answered.");
  if (fields.examples.trim()) question.examples = readExamples(fields.examples, question);
  return question;
}

// Pieces

function asJson(text) {
  try {
    return /^["[{]/.test(text) ? parseJson(text) : undefined;
  } catch {
    return undefined;
  }
}

const readPiece = (text) => asJson(text.trim()) ?? text.trim();
const linesOf = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);

function writePiece(value, { severalLines = false, unless = /^$/ } = {}) {
  if (value === null || value === undefined) return "";
  const isPlain = readPiece(String(value)) === value && !unless.test(value);
  return isPlain && !(severalLines ? /\r/ : /[\r\n]/).test(value) ? value : toJson(value);
}

// Options, levels, and the sides of a yes/no question

function optionsOf(criteria) {
  if (!Array.isArray(criteria)) return entriesOf(criteria);
  return criteria.flatMap((item) => (item && typeof item === "object" ? entriesOf(item) : [[String(item), null]]));
}

function writeOption([key, description]) {
  const name = writePiece(key, { unless: /^$|^["[{]|:(\s|$)/ });
  return description === null ? name : `${name}: ${writePiece(description)}`;
}

function readOption(line) {
  const [, key, description] = line.match(/^("(?:[^"\\]|\\.)*"|.*?)(?::(?:\s+(.*))?)?$/s);
  if (!key.trim()) throw new FieldError("criteria", `The option ${quoted(line)} has no name before its colon. Add one.`);
  const name = readPiece(key);
  return [typeof name === "string" ? name : key.trim(), description ? readPiece(description) : null];
}

function readOptions({ criteria }) {
  const pasted = asJson(criteria.trim());
  if (pasted === undefined && /^[[{]\s*("|'|\n)/.test(criteria.trim())) {
    throw new FieldError("criteria", "This looks like JSON, but is not valid. Write one option a line, with no brackets.");
  }
  const options = typeof pasted === "object" ? optionsOf(pasted) : linesOf(criteria).map(readOption);
  checkList("option", options.map(([key]) => key), criteria);
  return new Map(options);
}

function readLevels({ criteria }) {
  const pasted = asJson(criteria.trim());
  const levels = Array.isArray(pasted)
    ? pasted.map((level) => (typeof level === "number" ? String(level) : level))
    : linesOf(criteria).map(readPiece);
  checkList("level", levels.map((level) => writePiece(level)), criteria);
  return levels;
}

function checkList(noun, names, typed) {
  const refuse = (message) => {
    throw new FieldError("criteria", message);
  };
  if (!names.length) refuse(`Write at least two ${noun}s, one a line.`);
  if (names.length === 1) {
    const remedy = /[,;|/،、]/.test(typed) ? `Put each ${noun} on a line of its own.` : "Add another on the next line.";
    refuse(`${quoted(names[0])} is the only ${noun}, so it would always be the answer. ${remedy}`);
  }
  if (names.length > MOST[noun]) refuse(`There are ${names.length} ${noun}s, and the most is ${MOST[noun]}. Merge some.`);
  const repeated = names.find((name, index) => names.indexOf(name) < index);
  if (repeated !== undefined) refuse(`The ${noun} ${quoted(repeated)} appears twice. Rename or remove one.`);
}

function readSides({ yes, no }) {
  const sides = [["true", yes], ["false", no]].filter(([, text]) => text.trim());
  return sides.length ? new Map(sides.map(([side, text]) => [side, readPiece(text)])) : undefined;
}

// Examples

function writeExample(example) {
  const { state, answer, probabilities } = Object.fromEntries(entriesOf(example));
  const written = typeof answer === "boolean" ? (answer ? "yes" : "no") : String(answer);
  if (probabilities || !/^\S(.*\S)?$/.test(written) || written.includes("=>")) return toJson(example);
  return `${writePiece(state, { unless: /^$|^[[{]/ })} => ${written}`;
}

/** An example is one line, or several if they are JSON or the turns of a conversation. */
function readExamples(text, question) {
  const examples = [];
  let lines = [];
  for (const line of linesOf(text)) {
    lines.push(line);
    const example = readExample(lines.join("\n"), question);
    if (example) {
      examples.push(example);
      lines = [];
    } else if (!/^[[{]/.test(lines[0]) && !TURN.test(line)) break;
  }
  if (!lines.length) return examples;
  const isBrokenJson = /^[[{]/.test(lines[0]) && lines.join("").includes("=>");
  const remedy = isBrokenJson ? "is not valid JSON. Check its brackets, quotes and commas" : "has no answer. End it with “=> answer”";
  throw new FieldError("examples", `The example ${quoted(lines[0])} ${remedy}.`);
}

function readExample(text, question) {
  const whole = asJson(text);
  if (whole instanceof Map && whole.has("state") && whole.has("answer")) return whole;
  const [, before, answer] = text.match(/^(.+)=>([^\n]+)$/s) ?? [];
  const state = answer && readState(before.trim());
  return state === undefined ? undefined : { state, answer: readAnswer(answer.trim(), question) };
}

function readState(text) {
  const json = asJson(text);
  if (json !== undefined) return typeof json === "string" ? json : new RawJson(text);
  const lines = text.split("\n");
  if (lines.length === 1) return /^(\[\s*)?\{\s*"/.test(text) ? undefined : text;
  const turns = lines.map((line) => line.match(TURN));
  return turns.every(Boolean) ? turns.map(([, role, content]) => ({ role: role.toLowerCase(), content })) : undefined;
}

function readAnswer(typed, { type, criteria }) {
  const refuse = (remedy) => {
    throw new FieldError("examples", `An example ends with ${quoted(typed)}, which is not ${remedy}.`);
  };
  if (type === "noul" && YES_OR_NO.has(typed.toLowerCase())) return YES_OR_NO.get(typed.toLowerCase());
  const names = type === "noul" ? ["yes", "no"] : type === "choice" ? [...criteria.keys()] : criteria.map((level) => writePiece(level));
  const alike = names.filter((name) => name.toLowerCase() === typed.toLowerCase());
  const name = names.includes(typed) ? typed : alike.length === 1 ? alike[0] : undefined;
  if (name !== undefined) {
    // The server reads a letter as a place in the list, so a level that is named by a letter goes by its index.
    const byIndex = type === "score" && (/^[a-z]$/i.test(name) || !criteria.includes(name));
    return byIndex ? names.indexOf(name) : name;
  }
  if (type === "score" && /^-?\d+$/.test(typed)) return Number(typed);
  if (/^[A-Z]$/.test(typed) && typed.charCodeAt(0) - "A".charCodeAt(0) < names.length) return typed;
  if (type === "noul") refuse("yes or no");
  const some = names.slice(0, 8).map(quoted).join(", ") + (names.length > 8 ? ", …" : "");
  return refuse(`one of the ${type === "choice" ? "options" : "levels"}: ${some}`);
}
