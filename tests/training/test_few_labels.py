"""A fit beside no fit: what a few labels change, what they leave alone, and what the verdict says."""

from random import Random
from statistics import fmean

import pytest

from sayso import SystemOneClient, evaluate, fit
from sayso.training.sources import SMALL_EMBEDDER
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.tickets import MONEY, TEAM, tickets

SIGNS = [f"sign{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "few.fit"


def counted_signs(count, seed):
    """The answer tends to be yes from five signs on. Twenty rows cannot teach a head that, but `judge` can count."""
    draw, rows = Random(seed), []
    for _ in range(count):
        signs = draw.randint(1, 8)
        words = draw.sample(SIGNS, signs) + [f"sigh{draw.choice(SIGNS)[-1]}" for _ in range(8 - signs)]
        rows.append({"state": " ".join(draw.sample(words, 8)), "labels": {"money": signs + draw.gauss(0, 0.7) > 4.5}})
    return rows


def judge(yes_from):
    return Keywords({"true": SIGNS * 2, "false": ["sig"] * (2 * yes_from - 1)})


@pytest.mark.parametrize(("yes_from", "least_gain"), [(2, 0.1), (5, -0.08)], ids=["a wrong cut", "the right cut"])
def test_twenty_labels_mend_a_wrong_cut_and_keep_a_right_one(folder, yes_from, least_gain):
    test, model, fitted = counted_signs(150, seed=99), judge(yes_from), []
    for seed in range(3):
        fit(counted_signs(20, seed), {"money": MONEY}, folder, model=model, features=["words", "readout"], report=False)
        fitted.append(evaluate(test, fitted=folder, model=model).overall.accuracy)
    assert fmean(fitted) > evaluate(test, {"money": MONEY}, model=model).overall.accuracy + least_gain


def test_a_fit_that_is_no_better_says_so_and_answers_as_no_fit_does(folder):
    model = Keywords({answer: words * 100 for answer, words in TICKET_KEYWORDS.items()})
    result = fit(tickets(20), {"team": TEAM}, folder, model=model, features=["words", "readout"], report=False)
    question = result.questions["team"]
    assert (question.chosen, question.comparison.outcome) == ("no fit", "no better")
    assert question.verdict.startswith("No better than no fit, so it answers as the language model does")
    assert (result.more_labels, "about 180 more rows" in result.advice) == (180, True)
    with SystemOneClient(fitted=folder, model=model) as fitted, SystemOneClient(model=model) as plain:
        ours, theirs = (each.system_one("A parcel error", {"team": TEAM}).answers["team"] for each in (fitted, plain))
    assert ours.probabilities == pytest.approx(theirs.probabilities)


def test_a_few_labels_get_the_language_model_first_and_nothing_that_needs_many(folder, tiny):
    def tried(**options):
        result = fit(tickets(20), {"money": MONEY}, folder, model=tiny, report=False, **options)
        return [each.name for each in result.questions["money"].candidates if " + " not in each.name]

    assert tried(budget=1e-3) == ["no fit", "readout"]
    assert tried(features=["words", "tuned", "hidden", "readout"]) == ["no fit", "readout", "words"]


def test_the_verdict_plans_a_certificate_and_then_gives_the_share_accepted(folder):
    options = {"model": Keywords({"true": ["charged"]}), "features": ["words", "readout"], "report": False}
    first = fit(tickets(110), {"money": MONEY}, folder, **options)
    assert first.questions["money"].verdict.startswith("Better than no fit: it is right on 100% of")
    assert f"label about {first.more_labels} more random rows and fit with --max-error 5%" in first.advice
    rows = tickets(110 + first.more_labels)
    question = fit(rows, {"money": MONEY}, folder, max_error=0.05, embedder=SMALL_EMBEDDER, **options).questions[
        "money"
    ]
    assert question.accepted_share > 0.8
    assert f"About {question.accepted_share:.0%} of rows can be accepted, at an error of at most 5%" in question.verdict


def test_a_rare_answer_counts_though_every_brier_score_is_tiny(folder):
    """Half of the yeses share their words, and only an embedder can place the others."""
    yeses = [f"Our {pet} is ill" for pet in ("dog", "cat", "pony", "hen")] + ["puppy", "kitten", "hamster", "rabbit"]
    rows = [{"state": f"order {number}", "labels": {"pet": False}} for number in range(360)]
    rows += [{"state": word, "labels": {"pet": False}} for word in ("invoice", "login", "refund", "tax", "fee", "bill")]
    rows += [{"state": state, "labels": {"pet": True}} for state in yeses]
    pet = {"type": "noul", "instructions": "Is it about an animal?"}
    result = fit(rows, {"pet": pet}, folder, features=["words", "embedder"], embedder=SMALL_EMBEDDER, report=False)
    question = result.questions["pet"]
    assert max(each.brier for each in question.candidates) < 0.01
    assert "MiniLM" in question.chosen
    assert (question.recall["true"].rows, question.recall["true"].found >= 7) == (8, True)
