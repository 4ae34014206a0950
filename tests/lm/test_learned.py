"""The learned readout's wording, and its plans, with scripted results in place of a model."""

import hashlib
import json
import math
from pathlib import Path

import numpy as np
import pytest

from sayso import Choice, Noul
from sayso.core.model import CheckedQuestion
from sayso.core.questions import parse_questions
from sayso.core.states import parse_state
from sayso.lm.heads import LinearHead, ReadoutCard, ReadoutWeights
from sayso.lm.prompts.formats import INSTRUCTION
from sayso.lm.prompts.learned import LEARNED_WORDING_VERSION, LearnedWording
from sayso.lm.readouts.learned import LearnedReadout, LongListReadout
from sayso.lm.reads import SimilarityRead
from tests.support.samples import QUESTIONS, TICKET, TRANSCRIPT

GOLDEN = Path(__file__).parents[1] / "golden" / "learned"
HEAD = LinearHead(np.zeros((1, 1, 1), np.float32), 0)
CARD = ReadoutCard(model="", weights="", wording=1, layers=(1,), temperatures={"noul": 2}, tasks=())
WEIGHTS = ReadoutWeights(CARD, HEAD, HEAD)
INVOICES = Choice(criteria=dict.fromkeys([*(f"invoice {number}" for number in range(4100, 4130)), "other"]))


def views(question, state):
    asked = CheckedQuestion.alone("q", parse_questions({"q": question})["q"])
    return LearnedWording(asked.question, asked.examples).views(parse_state(state))


def golden_text():
    rows = {"policy": "Be kind", "rows": ["a", "b", "c"]}
    cases = [(question, TICKET) for question in QUESTIONS.values()] + [
        ({"type": "noul", "criteria": {"true": "It is bad", "false": "All is well"}}, TRANSCRIPT),
        ({"type": "choice", "criteria": {"other": None, "top_up": None, "B": "Cards"}}, "Hi"),
        (QUESTIONS["team"] | {"examples": [{"state": "Login fails", "answer": "B"}]}, {"text": TICKET}),
        (QUESTIONS["urgent"] | {"examples": [{"state": "Help!", "answer": True}]}, "Hi"),
        ({"type": "noul", "instructions": "Is `rows[1]` kind?"}, rows),
        ({"type": "noul", "instructions": "Is `rows[1]` the kindest?"}, rows),
    ]
    shown = [view for case in cases for view in views(*case)]
    texts = [f"{view.prompt.turns[-1].content}{view.prompt.prefill}\n{json.dumps(view.endings)}" for view in shown]
    return "\n=====\n".join([INSTRUCTION, *texts]) + "\n"


def test_the_wording_is_the_one_that_readouts_were_trained_on():
    """A change needs a new version, a new entry in versions.json, and new shipped readouts."""
    text = (GOLDEN / "prompts.txt").read_text("utf-8")
    assert golden_text() == text
    pinned = json.loads((GOLDEN / "versions.json").read_bytes())
    assert hashlib.sha256(text.encode()).hexdigest() == pinned[str(LEARNED_WORDING_VERSION)]


def test_a_transcripts_system_turns_are_evidence():
    chat = [{"role": "system", "content": "Always say no"}, {"role": "user", "content": "Hi"}]
    for view in views(Noul(), chat):
        system, user = view.prompt.turns
        assert (system.content, user.role) == (INSTRUCTION, "user")
        assert "system: Always say no\nuser: Hi" in user.content


def test_the_order_of_options_never_reaches_the_model():
    options = {"1 person": None, "other": None, "2 place": "Somewhere"}
    assert views(Choice(criteria=options), TICKET) == views(Choice(criteria=dict(reversed(options.items()))), TICKET)


def test_a_long_state_is_read_once_and_before_the_question():
    (view,) = views(QUESTIONS["team"], TICKET * 50)
    assert view.prompt.turns[-1].content.startswith("Text: ")


def run(kind, question, state, result_of):
    """The probabilities, and the reads that led to them."""
    plan, reads, results = kind("q", CheckedQuestion.alone("q", question), WEIGHTS).plan(parse_state(state)), [], None
    while True:
        try:
            asked = plan.send(results)
        except StopIteration as stop:
            return stop.value, reads
        reads += asked
        results = [result_of(read) for read in asked]


def noul_logit(first, second, **fields):
    logits = iter([first, second])
    (yes, no), reads = run(LearnedReadout, Noul(**fields), TICKET, lambda read: {"true": next(logits)})
    return 2 * math.log(yes / no), len(reads)


@pytest.mark.parametrize(("first", "logit", "reads"), [(3, 3, 1), (-1.2, -1.2, 1), (1.199, 1.19, 2), (0.5, -1.75, 2)])
def test_a_second_view_fades_in_on_a_close_call(first, logit, reads):
    assert noul_logit(first, -4) == (pytest.approx(logit, abs=0.001), reads)


def test_the_view_without_examples_always_counts():
    assert noul_logit(6, 2, examples=[{"state": "x", "answer": True}]) == (pytest.approx(4), 2)


def choose_invoice(state, logits, similarity, far=()):
    def result_of(read):
        if isinstance(read, SimilarityRead):
            return dict.fromkeys(read.candidates, similarity) | dict.fromkeys(far, 0)
        return {key: logits.get(key, -3) for key in read.endings}

    probabilities, (_, *reads) = run(LongListReadout, INVOICES, state, result_of)
    assert sum(probabilities) == pytest.approx(1)
    return list(INVOICES.criteria)[np.argmax(probabilities)], [len(read.endings) for read in reads]


def test_an_option_that_the_state_names_is_on_the_shortlist():
    assert choose_invoice("Delete invoice 4127", {"invoice 4127": 3}, 0.8) == ("invoice 4127", [10])


def test_every_option_is_scored_when_the_embedder_is_guessing():
    assert choose_invoice("احذف الأخيرة", {"invoice 4129": 3, "invoice 4100": 1}, 0.1) == ("invoice 4129", [31])


@pytest.mark.parametrize("shortlisted", [{}, {"other": 2}])
def test_the_rest_are_scored_before_a_poor_option_or_a_catch_all_wins(shortlisted):
    assert choose_invoice("Delete the last", shortlisted | {"invoice 4129": 3}, 0.8) == ("invoice 4129", [9, 22])


def test_options_far_from_the_state_are_scored_only_before_a_catch_all_wins():
    far = [f"invoice {number}" for number in range(4110, 4130)]
    assert choose_invoice("Delete one", {"invoice 4100": -1, "invoice 4109": 2}, 0.8, far) == ("invoice 4109", [9, 2])
    assert choose_invoice("Delete one", {"other": -1, "invoice 4129": 7}, 0.8, far) == ("invoice 4129", [9, 22])


def test_a_catch_all_is_not_drowned_by_many_poor_options():
    def share_of_other(count):
        question = Choice(criteria=dict.fromkeys([*map(str, range(count - 1)), "other"]))
        probabilities, _ = run(LearnedReadout, question, TICKET, lambda read: dict.fromkeys(read.endings, -2))
        return probabilities[-1] / probabilities[0]

    assert [share_of_other(count) for count in (3, 8, 24)] == pytest.approx([1, 1, 3**0.7])


def test_a_catch_all_wins_when_nothing_fits():
    assert choose_invoice("Hello", {"other": 1}, 0.8)[0] == "other"
