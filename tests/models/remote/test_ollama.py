"""Against a real Ollama, with the weights that the in-process tests use."""

import shutil

import pytest

from sayso import InvalidRequestError, ReasoningConfig, SystemOneClient
from tests.support.llama_cpp import write_gguf
from tests.support.models import SMOL, probabilities
from tests.support.ollama import ollama_server
from tests.support.samples import TEAM, TICKET

pytestmark = pytest.mark.slow

CONTEXT_TOKENS = 512
EXAMPLES = [{"state": "The app crashes", "answer": "technical"}, {"state": "Refund my payment", "answer": "billing"}]
ONE = {"team": TEAM | {"examples": EXAMPLES}}
TOO_LONG = rf"questions\.team: the prompt is too long: Ollama .* {CONTEXT_TOKENS} tokens.* OLLAMA_CONTEXT_LENGTH"


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    if not shutil.which("ollama"):
        pytest.skip("needs Ollama on the PATH")
    home = tmp_path_factory.mktemp("ollama")
    with ollama_server(write_gguf(SMOL, home / "smol.gguf"), home, CONTEXT_TOKENS) as url:
        yield url


@pytest.mark.parametrize("method", ["auto", "structured", "discrete"])
def test_each_method_answers(ollama, method):
    with SystemOneClient(base_url=ollama, model="smol", method=method) as client:
        response = client.system_one(TICKET, ONE)
    assert response.method == ("logprobs" if method == "auto" else method)
    assert sum(response.choices["team"].probabilities.values()) == pytest.approx(1)
    assert response.usage.input_tokens > 100


def test_it_enforces_no_grammar(ollama):
    with SystemOneClient(base_url=ollama, method="grammar") as client, pytest.raises(InvalidRequestError, match="none"):
        client.system_one(TICKET, ONE)


def test_v1_agrees_with_the_engine(ollama):
    with SystemOneClient(base_url=ollama, prompt="v1") as remote, SystemOneClient(model=SMOL, prompt="v1") as local:
        served, computed = (client.system_one(TICKET, {"team": TEAM}) for client in (remote, local))
    assert probabilities(served) == pytest.approx(probabilities(computed), abs=0.02)


def test_two_step(ollama):
    with SystemOneClient(base_url=ollama, reasoning=ReasoningConfig(mode="two_step", budget_tokens=8)) as client:
        response = client.system_one(TICKET, ONE)
    assert response.reasoning["team"]
    assert 0 < response.usage.reasoning_tokens <= 8


@pytest.mark.parametrize(
    "options", [{}, {"method": "discrete"}, {"api": "responses"}, {"api": "messages"}], ids=lambda each: str(each)
)
def test_a_state_past_the_context_is_an_error(ollama, options):
    with SystemOneClient(base_url=ollama, **options) as client, pytest.raises(InvalidRequestError, match=TOO_LONG):
        client.system_one("word " * 5000, ONE)


def test_a_prompt_is_read_whole_or_refused_on_either_side_of_the_limit(ollama):
    """Just past it, Ollama drops only the first example, which no count of tokens would show."""
    with SystemOneClient(base_url=ollama, model="smol") as client:
        room = CONTEXT_TOKENS - client.system_one("word", ONE).usage.input_tokens
        assert client.system_one("word" + " word" * (room - 2), ONE).usage.input_tokens == CONTEXT_TOKENS - 2
        with pytest.raises(InvalidRequestError, match=TOO_LONG):
            client.system_one("word" + " word" * (room + 2), ONE)
