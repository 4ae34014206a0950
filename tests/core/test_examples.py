import math

import pytest

from sayso import Choice, Example, InvalidQuestionError, Noul, Score, SystemOneClient
from sayso.core.questions import demonstrations, outcomes, resolve_answer, wire_answer
from tests.support.samples import TEAM, URGENT

CHOICE = Choice(criteria={"billing": None, "technical": None})
SCORE = Score(criteria=["low", "mid", "high"])
STARS = Score(criteria=["1", "2", "3", "4", "5"])
WIDE = Choice(criteria={f"option {number}": None for number in range(30)})


@pytest.mark.parametrize(
    ("question", "answer", "index"),
    [
        (CHOICE, "technical", 1),
        (CHOICE, "B", 1),
        (CHOICE, " a ", 0),
        (Choice(criteria={"b": None, "a": None}), "a", 1),
        (Choice(criteria={"b": None, "a": None}), "A", 0),
        (Choice(criteria={"É": None, "é": None}), "é", 1),
        (WIDE, "AB", 1),
        (WIDE, "bd", 29),
        (SCORE, 2, 2),
        (SCORE, "a", 0),
        (SCORE, "High", 2),
        (STARS, 1, 0),
        (STARS, 5, 4),
        (STARS, "4", 3),
        (STARS, "B", 1),
        (Score(criteria=["1 star", "2 stars", "3 stars"]), 1, 0),
        (Score(criteria=["1-2 days", "2-3 days", "3 days or more"]), 1, 1),
        (Noul(), True, 0),
        (Noul(), False, 1),
        (Noul(), "B", 1),
        (Noul(), "yes", 0),
    ],
)
def test_answer_spellings(question, answer, index):
    assert resolve_answer(question, answer) == index


@pytest.mark.parametrize(
    ("question", "answer"),
    [
        (CHOICE, "Billing"),
        (CHOICE, "C"),
        (CHOICE, 0),
        (CHOICE, True),
        (CHOICE, None),
        (Choice(criteria={"é": None, "x": None}), "É"),
        (Choice(criteria=dict.fromkeys(map(str, range(26)))), "\N{LATIN SMALL LETTER DOTLESS I}"),
        (Choice(criteria=dict.fromkeys(map(str, range(26)))), "\N{LATIN SMALL LETTER LONG S}"),
        (WIDE, "A"),
        (SCORE, 3),
        (SCORE, -1),
        (SCORE, "1"),
        (STARS, 0),
        (SCORE, True),
        (SCORE, 1.0),
        (Noul(), 1),
    ],
)
def test_other_answers_are_refused(question, answer):
    with pytest.raises(InvalidQuestionError, match="does not match any option"):
        resolve_answer(question, answer)


@pytest.mark.parametrize("question", [CHOICE, SCORE, STARS, Noul()])
def test_an_example_that_is_sent_on_keeps_its_answer(question):
    answers = [wire_answer(question, outcome) for outcome in outcomes(question)]
    assert [resolve_answer(question, answer) for answer in answers] == list(range(len(answers)))


def check(question, probabilities):
    example = Example(state="x", answer="A", probabilities=probabilities)
    return demonstrations("q", question.model_copy(update={"examples": [example]}))


@pytest.mark.parametrize(
    ("question", "probabilities"),
    [
        (CHOICE, {"billing": 0.05, "technical": 9}),
        (SCORE, {0: 0, "1": 0.5, 2: 0.5}),
        (Noul(), {True: 0.9}),
        (Noul(), {"false": 0.1}),
        (Noul(), {0: 0.1, 1: 0.9}),
    ],
)
def test_valid_probabilities(question, probabilities):
    assert len(check(question, probabilities)) == 1


@pytest.mark.parametrize(
    ("question", "probabilities"),
    [
        (CHOICE, {"billing": 1}),
        (CHOICE, {"billing": 1, "technical": 0, "sales": 0}),
        (CHOICE, {"billing": -0.1, "technical": 1}),
        (CHOICE, {"billing": math.nan, "technical": 1}),
        (CHOICE, {"billing": math.inf, "technical": 1}),
        (CHOICE, {"billing": "1", "technical": 1}),
        (SCORE, {0: 0, "0": 0, 1: 0, 2: 1}),
        (Noul(), {}),
        (Noul(), {True: 1.1}),
        (Noul(), {True: 0.9, "true": 0.9}),
        (Noul(), {"maybe": 0.5}),
    ],
)
def test_invalid_probabilities(question, probabilities):
    with pytest.raises(InvalidQuestionError, match=r"^question 'q': example 0: probabilities"):
        check(question, probabilities)


def test_the_error_names_the_question_and_the_example(client):
    examples = [Example(state="x", answer="billing"), Example(state="y", answer="nope")]
    with pytest.raises(InvalidQuestionError) as raised:
        client.system_one("z", {"intent": TEAM}, examples=examples)
    assert str(raised.value).startswith(
        "question 'intent': example 1: answer 'nope' does not match any option of this question"
    )


def test_the_first_level_with_examples_wins(tiny):
    def one(state):
        return [{"state": state, "answer": True}]

    def shown(response):
        levels = ["from-question", "from-call", "from-client"]
        return {key: [x for x in levels if x in read.prompt] for key, (read,) in response.diagnostics.items()}

    questions = {"own": URGENT | {"examples": one("from-question")}, "call": URGENT, "empty": URGENT, "none": URGENT}
    with SystemOneClient(model=tiny, examples={key: one("from-client") for key in ["own", "call", "empty"]}) as client:
        by_id = {"own": one("from-call"), "call": one("from-call"), "empty": [], "not asked": one("from-call")}
        assert shown(client.system_one("x", questions, examples=by_id, diagnostics=True)) == {
            "own": ["from-question"],
            "call": ["from-call"],
            "empty": ["from-client"],
            "none": [],
        }
        assert shown(client.system_one("x", questions, examples=one("from-call"), diagnostics=True)) == {
            "own": ["from-question"],
            **{key: ["from-call"] for key in ["call", "empty", "none"]},
        }


def test_a_misspelt_question_id_is_not_ignored(client):
    with pytest.raises(InvalidQuestionError, match=r"examples\.urgnet: .*'urgent'"):
        client.system_one("x", {"urgent": URGENT}, examples={"urgnet": [Example(state="y", answer=True)]})


def test_examples_are_left_out_of_dumps():
    question = Choice(criteria={"billing": "..."}, examples=[Example(state="x", answer="billing")])
    assert question.model_dump() == {"type": "choice", "instructions": None, "criteria": {"billing": "..."}}


@pytest.mark.parametrize(("question", "most_computed"), [(URGENT, 16), (TEAM, 40)])
def test_examples_are_computed_once(client, question, most_computed):
    examples = [Example(state=f"Invoice {number} was wrong", answer="A") for number in range(16)]
    first = client.system_one("Charged twice", {"q": question}, examples=examples)
    second = client.system_one("Login fails", {"q": question}, examples=examples)
    assert first.usage.input_tokens - first.usage.cached_tokens > 400
    assert second.usage.input_tokens - second.usage.cached_tokens < most_computed
