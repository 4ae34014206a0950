import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import BackendError, Choice, Score
from sayso.core.scoring import Decision, build_answer, log_sum_exp, softmax, v1_noul

COLOURS = Choice(criteria={"red": None, "blue": None})


def test_the_worked_example_of_v1():
    answer = build_answer(COLOURS, Decision(softmax([3, 1])))
    assert (answer.choice, round(answer.confidence, 3), round(answer.probabilities["blue"], 3)) == ("red", 0.881, 0.119)


def test_an_impossible_label_gets_zero():
    assert softmax([0, -math.inf]) == [1, 0]


@pytest.mark.parametrize("logits", [[-math.inf, -math.inf], [math.nan, 1], [1, math.nan], [math.inf, 0]])
def test_unusable_logits_are_an_error_and_never_a_default_choice(logits):
    with pytest.raises(BackendError):
        softmax(logits)


def test_spellings_add_up():
    logits = [math.log(0.55), log_sum_exp([math.log(0.44), math.log(0.00001)])]
    assert softmax(logits)[0] == pytest.approx(0.556, abs=5e-4)


def test_the_first_option_wins_a_tie():
    assert build_answer(COLOURS, Decision([0.5, 0.5])).choice == "red"


@pytest.mark.parametrize(("digit", "noul"), [(1, 0.01), (5, 0.5), (9, 0.99)])
def test_v1_maps_digits_onto_its_range(digit, noul):
    assert v1_noul([float(each == digit) for each in range(1, 10)]) == pytest.approx(noul)


def test_jev_confidence():
    choice = build_answer(Choice(criteria=dict.fromkeys("abc")), Decision([0.7, 0.2, 0.1]), "jev")
    score = build_answer(Score(criteria=["low", "mid", "high"]), Decision([0.1, 0.2, 0.7]), "jev")
    assert (choice.confidence, score.confidence, score.score) == pytest.approx((0.55, 0.4, 1.6))
    assert build_answer(Choice(criteria={"a": None}), Decision([1.0]), "jev").confidence == 1
    assert build_answer(Score(criteria=["a"]), Decision([1.0]), "jev").confidence == 1


@given(st.lists(st.floats(-1e4, 1e4), min_size=1, max_size=50), st.sampled_from(["max", "jev"]))
def test_any_finite_logits_give_a_valid_score(logits, confidence):
    answer = build_answer(Score(criteria=["level"] * len(logits)), Decision(softmax(logits)), confidence)
    assert sum(answer.probabilities.values()) == pytest.approx(1)
    assert 0 <= answer.confidence <= 1
    assert 0 <= answer.score <= len(logits) - 1
