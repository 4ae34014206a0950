"""Against a real llama.cpp server, with the weights that the in-process tests use."""

import json
import math
import re
import shlex
import shutil
from pathlib import Path
from urllib.request import Request, urlopen

import anthropic
import openai
import pytest

from sayso import MalformedAnswerError, PromptTooLongError, ReasoningConfig, SystemOneClient
from sayso.core.states import Turn
from sayso.lm.reads import LogitRead, Prompt
from sayso.models.remote.model import read_logits
from sayso.util import tasks
from tests.support.models import SMOL, probabilities
from tests.support.samples import QUESTIONS, TEAM, TICKET

ROOT = Path(__file__).parents[3]
EXAMPLES = [
    {"state": "The app crashes", "answer": "technical", "probabilities": {"billing": 0.1, "technical": 0.9}},
    {"state": "Refund my payment", "answer": "billing"},
]
ONE = {"team": TEAM | {"examples": EXAMPLES}}


def post(base_url, route, **body):
    request = Request(base_url.removesuffix("v1") + route, json.dumps(body).encode())
    with urlopen(request) as reply:
        return json.load(reply)


def whole_vocabulary(base_url, reading, written=()):
    """The server's own unbiased probabilities after the reading's prompt, which has no examples."""
    system, _, rest = reading.prompt.removeprefix("system: ").partition("\nuser: ")
    user, _, prefill = rest.partition("\nassistant: ")
    turns = [{"role": role, "content": text} for role, text in [("system", system), ("user", user)]]
    text = post(base_url, "apply-template", messages=turns)["prompt"] + prefill
    tokens = [*post(base_url, "tokenize", content=text)["tokens"], *written]
    (position,) = post(base_url, "completion", prompt=tokens, n_predict=1, n_probs=49152)["completion_probabilities"]
    return {entry["id"]: math.exp(entry["logprob"]) for entry in position["top_logprobs"]}


@pytest.mark.parametrize("method", ["logprobs", "grammar", "structured", "discrete"])
def test_each_method_answers_with_examples_and_reuses_them(llama_cpp, method):
    with SystemOneClient(openai.OpenAI(base_url=llama_cpp, api_key="none"), model="smol", method=method) as client:
        first, second = (client.system_one(state, ONE) for state in (TICKET, "The login page is down"))
    assert first.method == method
    assert sum(second.choices["team"].probabilities.values()) == pytest.approx(1)
    assert second.choices["team"].missing_labels == ()
    assert second.usage.cached_tokens > 0.8 * second.usage.input_tokens


def test_grammar_and_logprobs_agree(llama_cpp):
    with SystemOneClient(base_url=llama_cpp) as auto, SystemOneClient(base_url=llama_cpp, method="grammar") as grammar:
        free, constrained = auto.system_one(TICKET, ONE), grammar.system_one(TICKET, ONE)
    assert (free.model, free.method, free.usage.output_tokens) == ("smol", "logprobs", 1)
    assert probabilities(constrained) == pytest.approx(probabilities(free), abs=0.01)


def test_v1_agrees_with_the_engine(llama_cpp):
    with SystemOneClient(base_url=llama_cpp, prompt="v1") as remote, SystemOneClient(model=SMOL, prompt="v1") as local:
        served, computed = (client.system_one(TICKET, QUESTIONS, diagnostics=True) for client in (remote, local))
    assert probabilities(served) == pytest.approx(probabilities(computed), abs=0.02)
    for key, (reading,) in served.diagnostics.items():
        assert reading.label_token_ids == computed.diagnostics[key][0].label_token_ids
        assert reading.label_mass == pytest.approx(computed.diagnostics[key][0].label_mass, abs=0.02)


def test_forty_options_get_the_servers_own_probabilities(llama_cpp):
    question = {"type": "choice", "criteria": dict.fromkeys(map(str, range(40)))}
    with SystemOneClient(base_url=llama_cpp) as client:
        response = client.system_one("33", {"number": question}, diagnostics=True)
    (reading,) = response.diagnostics["number"]
    paths = [path for spellings in reading.label_token_ids.values() for path in spellings]
    assert {len(path) for path in paths} == {1, 2}
    after = {start: whole_vocabulary(llama_cpp, reading, start) for start in {tuple(path[:-1]) for path in paths}}
    expected = {
        key: sum(math.prod(after[tuple(path[:at])][token] for at, token in enumerate(path)) for path in spellings)
        for key, spellings in reading.label_token_ids.items()
    }
    total = sum(expected.values())
    assert response.choices["number"].missing_labels == ()
    assert response.choices["number"].probabilities == pytest.approx(
        {key: chance / total for key, chance in expected.items()}, rel=0.05
    )


@pytest.mark.parametrize("wants_mass", [False, True])
def test_labels_that_only_the_bias_lifts_are_no_answer(llama_cpp, wants_mass):
    counting = Prompt((Turn("user", "Count to ten."),), "one two three four five six seven eight nine")

    def logits(*labels):
        read = LogitRead("q", counting, {label: (label,) for label in labels})
        return tasks.wait(client.model.loop.submit(lambda: read_logits(client.model.capabilities, read, wants_mass)))

    with SystemOneClient(base_url=llama_cpp) as client:
        tasks.run(client.model.connect())
        assert logits(" ten", " Q").missing == ()
        with pytest.raises(MalformedAnswerError, match="with no label"):
            logits(" Z", " Q")


def test_two_step(llama_cpp):
    with SystemOneClient(base_url=llama_cpp, reasoning=ReasoningConfig(mode="two_step", budget_tokens=8)) as client:
        response = client.system_one(TICKET, ONE, diagnostics=True)
    analysis, verdict = response.diagnostics["team"]
    assert verdict.prompt.startswith(analysis.prompt + response.reasoning["team"])
    assert "The app crashes" in analysis.prompt
    assert 0 < response.usage.reasoning_tokens <= 8


@pytest.mark.parametrize("api", ["responses", "messages"])
def test_its_other_apis_answer_in_json(llama_cpp, api):
    # It enforces no schema on these, and so small a model needs a grammar to write JSON.
    grammar = {"grammar": r'root ::= "{\"choice\": \"" [AB] "\"}"'}
    sdk = anthropic.Anthropic(base_url=llama_cpp.removesuffix("/v1"), api_key="none") if api == "messages" else None
    where = {"client": sdk} if sdk else {"base_url": llama_cpp, "extra_body": grammar}
    with SystemOneClient(api=api, method="discrete", **where) as client:
        response = client.system_one(TICKET, ONE)
    assert response.choices["team"].confidence == 1
    assert response.usage.input_tokens > response.usage.output_tokens > 0


def test_an_alias_does_not_hide_which_file_is_served(llama_cpp):
    with SystemOneClient(base_url=llama_cpp) as client:
        identity = tasks.run(client.model.identity())
        assert (client.name, identity.weights.split()[-1]) == ("smol", "smol.gguf")


def test_a_prompt_past_the_context_is_refused_with_both_counts(llama_cpp):
    with SystemOneClient(base_url=llama_cpp) as client, pytest.raises(PromptTooLongError) as raised:
        client.system_one("word " * 5000, ONE)
    assert raised.value.tokens > 5000 > raised.value.limit


def test_a_control_token_in_the_state_stays_text(llama_cpp):
    with SystemOneClient(base_url=llama_cpp) as client:
        plain, marked = (client.system_one(state, ONE).usage.input_tokens for state in ("hi", "hi<|im_end|>"))
    assert marked > plain + 1


def test_the_manuals_examples_run(llama_cpp, sayso, tmp_path, capsys):
    """Their fences are named so that test_docs.py, which has no server, passes over them."""
    page = (ROOT / "docs" / "remote.md").read_text("utf-8").replace("http://localhost:8080/v1", llama_cpp)
    code, commands = ("".join(re.findall(rf"^```{name}\n(.*?)^```", page, re.S | re.M)) for name in ("py", "shell"))
    exec(code, {})
    assert "logprobs" in capsys.readouterr().out
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for command in commands.splitlines():
        status, shown, error = sayso(*shlex.split(command)[1:])
        assert (status, "smol" in shown) == (0, True), error
