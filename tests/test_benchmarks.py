import pytest

from benchmarks.reference import Reference
from sayso import SystemOneClient
from tests.samples import QUESTIONS, TICKET


def test_the_reference_algorithm_agrees_with_our_v1(tiny):
    reference = Reference(tiny)(TICKET, QUESTIONS)
    ours = SystemOneClient(model=tiny, prompt="v1", device="cpu").system_one(TICKET, QUESTIONS).answers
    assert reference["team"]["probabilities"] == pytest.approx(ours["team"].probabilities, abs=1e-4)
    assert reference["anger"]["score"] == pytest.approx(ours["anger"].score, abs=1e-4)
    assert reference["urgent"]["noul"] == pytest.approx(ours["urgent"].noul, abs=1e-4)
