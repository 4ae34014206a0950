"""Asks about a task's rows in many ways, so that a head learns what an answer is and not how one task is worded."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from random import Random

from sayso.core.content import as_text
from sayso.core.questions import Choice, Example, Noul, Question, Score
from sayso.lm.prompts.options import is_catch_all
from sayso.training.readout.cases import Batches, Case, catch_all, choice_case, noul_case
from sayso.training.readout.tasks import LabelledTask

_BATCH_ROWS = 6
_MOST_QUESTIONS_A_ROW = 5
_MOST_OPTIONS = 14
# States up to this many characters are also shown several at a time, as examples or as the items of a list.
_SHORT_STATE = 160

_SIDES = [
    ("It does", "It does not"),
    ("The condition is met", "The condition is not met"),
    ("Clearly so", "Not so, or the text does not show it"),
]
_VERDICTS = [("yes", "no"), ("true", "false"), ("holds", "does_not_hold")]
_OPTION_QUESTIONS = [
    "Is this about {}?",
    "The topic is {}.",
    'Should this be filed under "{}"?',
    "Does the message concern {}?",
    "Category: {}",
]


def reworded_batches(task: LabelledTask, rng: Random) -> Batches:
    """Uses each row once at most."""
    rows = iter(_rare_answers_first(task.rows, rng))
    while batch := list(islice(rows, _BATCH_ROWS)):
        by_question = defaultdict(list)
        for row in batch:
            for case in _some_questions(row, rng):
                by_question[case.question.model_dump_json()].append(case)
        yield [each for cases in by_question.values() for each in _reworded(cases, task, rng)]


def _rare_answers_first(rows: Sequence[list[Case]], rng: Random) -> list[list[Case]]:
    """Rows as they come take turns with rows picked by answer, so any opening stretch has rare answers too."""
    shuffled = rng.sample(range(len(rows)), len(rows))
    by_answer = defaultdict(list)
    for index in shuffled:
        for place, case in enumerate(rows[index]):
            by_answer[place, case.answer].append(index)
    answers = list(by_answer)
    order = [each for index in shuffled for each in (index, rng.choice(by_answer[rng.choice(answers)]))]
    return [rows[index] for index in dict.fromkeys(order)]


def _some_questions(row: list[Case], rng: Random) -> list[Case]:
    shuffled = rng.sample(row, len(row))
    return sorted(shuffled, key=lambda case: case.answer == "false")[:_MOST_QUESTIONS_A_ROW]


def _reworded(cases: list[Case], task: LabelledTask, rng: Random) -> list[Case]:
    """The `cases` have one question."""
    question, draw = cases[0].question, rng.random()
    if isinstance(question, Choice) and len(question.criteria) > 2:
        narrowed = _among_fewer_options(cases, question, rng)
        if draw < 0.1:
            narrowed = _with_examples(narrowed, question, task, rng)
        return [*narrowed, *(each for case in cases for each in _options_as_nouls(case, question, rng))]
    if draw < 0.1:
        return _with_examples(cases, question, task, rng)
    if isinstance(question, Noul) and not question.criteria:
        if draw < 0.25:
            sides = rng.choice(_SIDES)
            return [noul_case(case.state, _asked(question), case.answer == "true", sides) for case in cases]
        if draw < 0.35:
            yes, no = rng.choice(_VERDICTS)
            verdicts = {"true": yes, "false": no}
            return [choice_case(case.state, _asked(question), [yes, no], verdicts[case.answer]) for case in cases]
    if isinstance(question, Score) and draw < 0.4:
        levels = [f"{number}: {as_text(level)}" for number, level in enumerate(question.criteria, 1)]
        return [replace(case, question=question.model_copy(update={"criteria": levels})) for case in cases]
    return cases


def _asked(question: Question) -> str:
    return as_text(question.instructions or "")


def _among_fewer_options(cases: list[Case], question: Choice, rng: Random) -> list[Case]:
    """Half of the lists have a catch-all, which is right where a row's own answer has been taken off the list."""
    ordinary = sorted(key for key in question.criteria if not is_catch_all(question, key))
    answers = list(dict.fromkeys(case.answer for case in cases if case.answer in ordinary))
    # Names that sort next to each other often mean nearly the same, which makes them hard to tell apart.
    neighbours = [ordinary[ordinary.index(answer) - 1] for answer in answers]
    candidates = list(dict.fromkeys([*answers, *neighbours, *rng.sample(ordinary, len(ordinary))]))
    kept = candidates[: rng.randint(max(2, len(answers)), _MOST_OPTIONS)]
    options = {key: question.criteria[key] for key in kept}
    fallback, description = catch_all(rng)
    if any(case.answer not in ordinary for case in cases):
        options[fallback] = description
    elif rng.random() < 0.5:
        if len(options) > 2:
            del options[rng.choice(answers)]
        options[fallback] = description
    narrowed = Choice(instructions=question.instructions, criteria=options)
    return [Case(case.state, narrowed, case.answer if case.answer in options else fallback) for case in cases]


def _options_as_nouls(case: Case, question: Choice, rng: Random) -> list[Case]:
    ordinary = [key for key in question.criteria if not is_catch_all(question, key)]
    asked = [case.answer] if case.answer in ordinary and rng.random() < 0.7 else []
    asked += rng.sample([key for key in ordinary if key != case.answer], min(1, len(ordinary) - 1))
    return [
        noul_case(case.state, rng.choice(_OPTION_QUESTIONS).format(key.replace("_", " ")), key == case.answer)
        for key in asked
    ]


def _with_examples(cases: list[Case], original: Question, task: LabelledTask, rng: Random) -> list[Case]:
    """Examples come from other rows that were asked the `original` question, one of each answer in turn."""
    question, states = cases[0].question, [case.state for case in cases]
    by_answer = defaultdict(list)
    for row in task.rows:
        for case in row:
            is_listed = not isinstance(question, Choice) or case.answer in question.criteria
            if case.question == original and is_listed and case.state not in states and is_short(case):
                by_answer[case.answer].append(case)
    pools = list(by_answer.values())
    if len(cases) < 3 or len(pools) < 2:
        return cases
    shown = [rng.choice(pools[turn % len(pools)]) for turn in range(rng.randint(2, 6))]
    rng.shuffle(shown)
    taught = question.model_copy(update={"examples": tuple(map(_as_example, shown))})
    return [replace(case, question=taught) for case in cases]


def _as_example(case: Case) -> Example:
    answers: dict[type, object] = {Noul: case.answer == "true", Choice: case.answer}
    answer = int(case.answer) if isinstance(case.question, Score) else answers[type(case.question)]
    return Example(state=case.state, answer=answer)


def is_short(case: Case) -> bool:
    return len(as_text(case.state)) <= _SHORT_STATE


def as_items_of_one_state(cases: Sequence[Case], rng: Random) -> list[Case]:
    """The same cases, with their states gathered in one, and each question pointing at its own."""
    states = list({as_text(case.state): case.state for case in cases}.values())
    name, field = rng.choice(["rows", "items", "records", "tickets"]), rng.choice(["text", "body", None])
    items = [{field: state} if field else state for state in states]
    if rng.random() < 0.5:
        paths = [f"{name}[{index}]" for index in range(len(items))]
        gathered: dict[str, object] = {name: items}
    else:
        keys = [f"R{index + 1}" for index in range(len(items))]
        paths = [f"{name}.{key}" for key in keys]
        gathered = {name: dict(zip(keys, items, strict=True))}
    template = rng.choice(["About `{path}`: {asked}", "Consider `{path}`. {asked}", "{asked} (`{path}`)"])
    pointing = []
    for case in cases:
        instructions = template.format(path=paths[states.index(case.state)], asked=_asked(case.question))
        pointing.append(Case(gathered, case.question.model_copy(update={"instructions": instructions}), case.answer))
    return pointing
