import json
import shlex
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import InvalidRequestError, fit
from sayso.client import LazyClient
from sayso.core.questions import Noul, parse_questions
from sayso.core.states import State
from sayso.data.labelled import labelled_rows
from sayso.training.bounds import parse_bounds
from sayso.training.dataset import Dataset, DistinctRow, distinct_rows, split_rows
from sayso.training.proofs import Evidence, Predicted, prove, risk_of, rows_needed
from sayso.training.sources import SMALL_EMBEDDER
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.reports import Report
from tests.support.tickets import MONEY, QUESTIONS, TEAM, tickets


def draw(random, rows, slope):
    """Confidence is uniform from 0.5 to 1, and the chance of error is `slope * (1 - confidence)`."""
    confidences = random.uniform(0.5, 1, rows)
    return Predicted(np.zeros(rows, int), confidences, random.random(rows) < slope * (1 - confidences))


def proof_of(training, held, max_error=0.05, look=1):
    evidence = Evidence(training, len(training.answers), [held], len(held.answers))
    return prove(evidence, max_error, risk_of(look, 1), risk_of(look + 1, 1))


def true_error(slope, threshold):
    return slope * (1 - max(0.5, threshold)) / 2


@pytest.mark.parametrize(("slope", "least_certified"), [(0.1, 150), (0.21, 40), (0.4, 20)])
def test_the_true_error_exceeds_a_certified_bound_in_at_most_5_percent_of_samples(slope, least_certified):
    errors = []
    for seed in range(200):
        random = np.random.default_rng(seed)
        proof = proof_of(draw(random, 700, slope), draw(random, 500, slope))
        if proof.threshold is not None:
            errors.append(true_error(slope, proof.threshold))
    assert len(errors) >= least_certified
    assert sum(error > 0.05 for error in errors) <= 10


@pytest.mark.slow
def test_trying_until_a_fit_passes_stays_within_the_risk():
    """Every threshold has a true error just over the bound, so each pass is a false certificate."""

    def false_certificates(look_of):
        def rows(random):
            return Predicted(np.zeros(400, int), np.full(400, 0.9), random.random(400) < 0.101)

        generators = map(np.random.default_rng, range(200))
        return sum(
            any(proof_of(rows(random), rows(random), 0.1, look_of(look)).threshold for look in range(1, 7))
            for random in generators
        )

    assert false_certificates(lambda look: look) <= 10 < false_certificates(lambda look: 1)


@pytest.mark.parametrize(("rows", "certified"), [(68, False), (69, True)])
def test_five_percent_takes_69_flawless_rows(rows, certified):
    random = np.random.default_rng(0)
    proof = proof_of(draw(random, 100, 0), draw(random, rows, 0))
    assert (proof.threshold is not None, rows_needed(0.05, risk_of(1, 1))) == (certified, 69)
    assert certified or proof.held_needed >= rows_needed(0.05, risk_of(2, 1))


def test_the_rows_that_a_failed_proof_asks_for_are_usually_enough():
    enough = []
    for seed in range(60):
        random = np.random.default_rng(seed)
        first = proof_of(draw(random, 250, 0.1), draw(random, 100, 0.1))
        if first.threshold is None and (needed := first.held_needed):
            enough.append(proof_of(draw(random, 2 * needed, 0.1), draw(random, needed, 0.1), look=2).threshold)
    assert len(enough) > 30
    assert np.mean([threshold is not None for threshold in enough]) > 0.7


def test_the_laxer_bound_that_a_failed_proof_offers_usually_passes_and_ignores_the_held_rows():
    passed = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        training, held = draw(random, 400, 0.4), draw(random, 200, 0.4)
        laxer = proof_of(training, held, 0.01).laxer_bound
        assert laxer == proof_of(training, draw(random, 200, 1), 0.01).laxer_bound
        passed.append(proof_of(training, held, laxer, look=2).threshold is not None)
    assert np.mean(passed) > 0.7


@given(st.lists(st.sampled_from(["ordinary", "ordinary", "hard", "unlabelled"]), max_size=200), st.integers(0, 80))
def test_held_rows_are_ordinary_and_train_nothing(kinds, needed):
    rows = [
        DistinctRow("", State(""), "", {} if kind == "unlabelled" else {"q": "a"}, kind == "hard") for kind in kinds
    ]
    split = split_rows(rows, {"q": needed})["q"]
    assert sorted(split.training + split.held) == [index for index, row in enumerate(rows) if row.labels]
    assert {kinds[index] for index in split.held} <= {"ordinary"}
    assert len(split.held) >= needed or (split.rows_missing and not split.held)
    more = [DistinctRow("", State(""), "", {"q": "a"}, False)] * split.rows_missing
    assert len(split_rows(rows + more, {"q": needed})["q"].held) >= needed


@given(st.lists(st.sets(st.sampled_from("abc")), min_size=60, max_size=300), st.integers(0, 40), st.integers(0, 40))
def test_the_rows_are_split_once_for_all_questions(labelled, needed_for_a, needed_for_b):
    rows = [
        DistinctRow("", State(""), "", dict.fromkeys(keys, str(n % 3 == 0).lower()), False)
        for n, keys in enumerate(labelled)
    ]
    dataset = Dataset(rows, dict.fromkeys("abc", Noul()), {"a": needed_for_a, "b": needed_for_b, "c": 0})
    held = {index for split in dataset.splits.values() for index in split.held}
    fold_of = {}
    for key, split in dataset.splits.items():
        assert held.isdisjoint(split.training)
        assert len(split.held) >= dataset.rows_needed[key] or split.rows_missing
        for index, fold in zip(split.training, dataset.labels(key, len(rows)).folds, strict=True):
            assert fold_of.setdefault(index, fold) == fold


def fit_keywords(tmp_path, rows, questions, keywords=TICKET_KEYWORDS, **options):
    options = {"features": ["readout"], "embedder": SMALL_EMBEDDER, "max_error": 0.1} | options
    return fit(rows, questions, tmp_path / "out.fit", model=Keywords(keywords), **options).questions


def with_labels(rows, key, change):
    return [row | {"labels": {key: change(row)}} for row in rows]


def test_an_overall_rate_hides_what_an_answers_own_bound_finds(tmp_path):
    """One in five of the model's "shipping" answers is wrong."""
    noise = Random(0)
    rows = [row for row in tickets(900) if row["labels"]["team"] != "shipping" or noise.random() < 0.15]
    for row in rows:
        if row["labels"]["team"] == "shipping" and noise.random() < 0.2:
            row["labels"]["team"] = "billing"
    (overall,) = fit_keywords(tmp_path, rows, {"team": TEAM})["team"].certificates
    assert overall.threshold is not None
    missed = overall.misses["billing"]
    assert f"{missed.accepted_as_another} of the {missed.rows} that are 'billing'" in overall.summary
    assert missed.accepted_as_another == overall.wrong > 0
    rest, own = fit_keywords(tmp_path, rows, {"team": TEAM}, max_error={"*": 0.1, "shipping": 0.1})["team"].certificates
    assert (rest.threshold is not None, own.answer, own.threshold) == (True, "shipping", None)


@pytest.mark.parametrize(
    ("bound", "accepted_when"),
    [
        ("--max-error=5%", "for a yes, or at most"),
        pytest.param("--max-error no=0.08", "must be at most", marks=pytest.mark.slow),
    ],
)
def test_a_failed_certificate_gives_a_command_that_certifies(sayso, tmp_path, bound, accepted_when):
    noise = Random(0)
    rows = with_labels(tickets(260), "money", lambda row: row["labels"]["money"] ^ (noise.random() < 0.1))
    (tmp_path / "my rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "q.json").write_text(json.dumps({"money": MONEY}))
    _, printed, _ = sayso(*shlex.split(f"fit 'my rows.jsonl' {bound} -q q.json -o out --features words"))
    command = [line for line in printed.splitlines() if line.startswith("  sayso fit")][-1]
    report = Report(tmp_path / "out" / "report.html")
    (failure,) = report.texts("//p[starts-with(., 'Not certified')]")
    assert ("of those were wrong" in failure, "were accepted" in failure) == (True, False)
    assert report.texts("//pre")[-1] == f"sayso fit … {command.partition('words ')[2]}"
    assert report.table("summary")[0][-1] == "no"

    status, printed, _ = sayso(*shlex.split(command)[1:])
    report = Report(tmp_path / "out" / "report.html")
    assert (status, "sayso fit" in printed, report.find("//pre")) == (0, False, [])
    assert accepted_when in report.texts("//p[@class='proof']")[0]
    assert {"held-out rows", "confidence threshold", "cut for yes", "Brier score"} <= {*report.texts("//dt")}
    assert report.broken_links() == []


def test_a_fit_that_never_says_yes_certifies_nothing(tmp_path):
    noise = Random(0)
    rows = with_labels(tickets(400), "money", lambda _: noise.random() < 0.03)
    (certificate,) = fit_keywords(tmp_path, rows, {"money": MONEY})["money"].certificates
    assert (certificate.threshold, "no better than" in certificate.summary) == (None, True)


def test_each_new_test_on_the_same_rows_is_counted(tmp_path):
    def look(rows, **options):
        return fit_keywords(tmp_path, rows, {"money": MONEY}, **options)["money"].certificates[0].look

    rows = tickets(260)
    assert [look(rows[:120]), look(rows[:120]), look(rows[:120], max_error=0.2), look(rows[:140])] == [1, 1, 2, 3]
    assert (look(rows[:120]), look(rows[140:])) == (1, 1)
    assert look(rows[:150], earlier_looks=1) == 4
    assert look(rows[:150], earlier_looks=4, store=tmp_path / "another") == 5


def test_a_row_that_was_drawn_at_random_stays_in_the_sample():
    row = {"state": "Late", "labels": {"money": False}}
    for marks, is_hard in [((False, True), False), ((True, True), True)]:
        rows = labelled_rows([row | {"hard": mark} for mark in marks], {"money": MONEY}, None, LazyClient(), None)
        assert [each.hard for each in distinct_rows(rows)[0]] == [is_hard]


@pytest.mark.slow
def test_together_a_bound_holds_where_every_answer_is_accepted(tmp_path):
    """The money answers are wrong only on the few rows where the team is clear."""
    noise, rows = Random(0), tickets(900)
    for row in rows:
        is_clear = noise.random() < 0.3
        if is_clear:
            row["state"] += " Desk: " + row["labels"]["team"]
            row["labels"]["money"] ^= noise.random() < 0.15
        else:
            row["labels"]["team"] = noise.choice(list(TEAM["criteria"]))
    keywords = TICKET_KEYWORDS | {team: [f"Desk: {team}"] for team in TEAM["criteria"]}
    for together in (False, True):
        options = {"together": together, "store": tmp_path / str(together)}
        rows = [row | {"labels": {key: row["labels"][key] for key in ("team", "money")}} for row in rows]
        fitted = fit_keywords(tmp_path, rows, {"team": TEAM, "money": MONEY}, keywords, **options)
        assert [each.certificates[0].threshold is None for each in fitted.values()] == [together] * 2


def test_the_more_specific_bound_wins():
    given = {"Billing": 0.01, "mood": 0.2, "money:yes": 0.02, "*": 0.05}
    assert parse_bounds(given, parse_questions(QUESTIONS)) == {
        "team": {None: 0.05, 0: 0.01},
        "mood": {None: 0.2},
        "money": {None: 0.05, 0: 0.02},
    }


@pytest.mark.parametrize(
    ("max_error", "message"),
    [(5, "got 5"), (0, "got 0"), ("0.05", "got '0.05'"), ({"biling": 0.1}, "'billing'"), ({"1": 0.1}, "money:1")],
)
def test_a_bad_bound_is_refused(max_error, message):
    with pytest.raises(InvalidRequestError, match=f"max_error: .*{message}"):
        parse_bounds(max_error, parse_questions(QUESTIONS))
