import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import InvalidRequestError
from sayso.core.questions import Noul, parse_questions
from sayso.core.states import State
from sayso.training.certifying import Predicted, certify, parse_bounds, rows_needed
from sayso.training.dataset import Dataset, DistinctRow, split_rows
from tests.support.tickets import QUESTIONS


def draw(random, rows, slope):
    """Confidence is uniform from 0.5 to 1, and the chance of error is `slope * (1 - confidence)`."""
    confidences = random.uniform(0.5, 1, rows)
    return Predicted(np.zeros(rows, int), confidences, random.random(rows) < slope * (1 - confidences))


@pytest.mark.parametrize(("slope", "least_certified"), [(0.1, 150), (0.21, 50), (0.4, 30)])
def test_the_true_error_exceeds_a_certified_bound_in_at_most_5_percent_of_samples(slope, least_certified):
    errors = []
    for seed in range(200):
        random = np.random.default_rng(seed)
        (proof,) = certify({None: 0.05}, 2, draw(random, 700, slope), draw(random, 500, slope), 500)
        if proof.threshold is not None:
            errors.append(slope * (1 - max(0.5, proof.threshold)) / 2)
    assert len(errors) >= least_certified
    assert sum(error > 0.05 for error in errors) <= 10


@pytest.mark.parametrize(("rows", "certified"), [(58, False), (59, True)])
def test_five_percent_takes_59_flawless_rows(rows, certified):
    random = np.random.default_rng(0)
    (proof,) = certify({None: 0.05}, 2, draw(random, 100, 0), draw(random, rows, 0), rows)
    assert (proof.threshold is not None, rows_needed(0.05)) == (certified, 59)
    assert proof.accepted_needed == (None if certified else 59)


def test_an_overall_rate_hides_what_an_answers_own_bound_finds():
    answers = np.repeat([0, 1], [950, 50])
    rows = Predicted(answers, np.full(1000, 0.9), np.arange(1000) >= 985)
    assert certify({None: 0.05}, 2, rows, rows, 1000)[0].threshold is not None
    rest, own = certify({None: 0.05, 1: 0.05}, 2, rows, rows, 1000)
    assert (rest.answers, own.answers, own.threshold) == ([0], [1], None)
    assert rest.threshold is not None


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
