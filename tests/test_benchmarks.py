import pytest

from benchmarks.llama_cpp import LlamaCppEngine
from benchmarks.reference import Reference
from sayso import SystemOneClient
from tests.support.models import SMOL, probabilities
from tests.support.samples import QUESTIONS, TICKET


def test_the_reference_algorithm_agrees_with_our_v1(tiny):
    reference = Reference(tiny)(TICKET, QUESTIONS)
    ours = SystemOneClient(model=tiny, prompt="v1", device="cpu").system_one(TICKET, QUESTIONS).answers
    assert reference["team"]["probabilities"] == pytest.approx(ours["team"].probabilities, abs=1e-4)
    assert reference["anger"]["score"] == pytest.approx(ours["anger"].score, abs=1e-4)
    assert reference["urgent"]["noul"] == pytest.approx(ours["urgent"].noul, abs=1e-4)


def test_llama_cpp_given_our_prompts_agrees_with_our_engine(llama_cpp, smol):
    levels = {"type": "score", "instructions": "How bad?", "criteria": ["Bad", "Bad indeed", "Very bad", "Very good"]}
    questions = QUESTIONS | {"labels that begin alike": levels}
    with SystemOneClient(model=SMOL, device="cpu") as client:
        client.model.runtime.engine.close()
        client.model.runtime.engine = LlamaCppEngine(llama_cpp)
        theirs = probabilities(client.system_one(TICKET, questions))
    assert theirs == pytest.approx(probabilities(smol.system_one(TICKET, questions)), abs=0.02)
