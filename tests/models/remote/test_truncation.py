"""Servers that cut a prompt to fit their context, and say nothing."""

import pytest
from transformers import AutoTokenizer

from sayso import InvalidRequestError
from sayso.core.answers import Usage
from sayso.core.states import Turn
from sayso.lm.reads import Prompt
from sayso.models.remote.truncation import refuse_if_far_fewer
from tests.support import stub_servers as stubs
from tests.support.models import SMOL
from tests.support.samples import URGENT

ONE = {"urgent": URGENT}
TOO_LONG = r"questions\.urgent: the prompt is too long: "
TEXTS = {
    "English": "My parcel has not come, and nobody answers the phone. ",
    "Chinese": "我的包裹还没有到而且没有人接电话。",
    "Hindi": "मेरा पार्सल नहीं आया और कोई फ़ोन नहीं उठाता। ",
    "JSON": '{"order":4471,"status":"late","items":["lamp","desk"]},',
}


def cutting(kind, context_tokens):
    class Cutting(kind):
        def prompt_tokens(self, body):
            return super().prompt_tokens(body)[-context_tokens:]

    return Cutting


@pytest.mark.parametrize("method", ["logprobs", "structured"])
@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_a_server_that_reads_a_fraction_is_an_error(serving, text, method):
    client = serving(cutting(stubs.Stub, 700), writes=['{"noul": 1}']).client(method=method)
    failed, answered = client.system_one_many([text * 500, text], ONE, return_errors=True)
    assert isinstance(failed, InvalidRequestError)
    assert "the prompt is too long" in str(failed)
    assert answered.nouls["urgent"].noul > 0.5


@pytest.mark.parametrize(("kind", "api"), [(stubs.Stub, "responses"), (stubs.Anthropic, "messages")])
def test_every_api_has_its_count_checked(serving, kind, api):
    client = serving(kind, writes=['{"noul": 1}']).client(api=api)
    with pytest.raises(InvalidRequestError, match=TOO_LONG):
        client.system_one("word " * 400, ONE)  # These stubs always say that they read 30 tokens.


@pytest.mark.parametrize("kind", [stubs.Stub, stubs.SGLang])
def test_a_small_cut_is_an_error_too(serving, kind):
    client = serving(cutting(kind, 4096)).client()
    assert client.system_one("word " * 700, ONE).usage.input_tokens > 2800
    with pytest.raises(InvalidRequestError, match=TOO_LONG + ".* stopped reading at 4,096 tokens"):
        client.system_one("word " * 1100, ONE)


def test_only_the_longest_prompt_yet_costs_a_second_call(serving):
    stub = serving()
    client = stub.client()
    for words, calls in [(50, 1), (900, 2), (800, 1), (900, 1), (1000, 2)]:
        stub.received.clear()
        client.system_one("word " * words, ONE)
        assert len(stub.calls) == calls


def test_a_server_that_refuses_the_padded_prompt_has_cut_nothing(serving):
    def refuse_padding(received):
        if "one two three" in str(received.body):
            raise stubs.invalid("This model's maximum context length is 4096 tokens.")

    assert serving(intercept=refuse_padding).client().system_one("word " * 900, ONE).nouls


@pytest.mark.parametrize("text", [*TEXTS.values(), "=" * 80 + "\n", " " * 64 + "x", "a" * 100, "0" * 100])
def test_a_real_tokenizers_count_is_never_taken_for_a_cut(text):
    prompt = Prompt((Turn("user", text * 1000),), "")
    tokens = len(AutoTokenizer.from_pretrained(SMOL).backend_tokenizer.encode(text * 1000))
    for usage in (Usage(input_tokens=tokens), Usage(input_tokens=0), Usage(input_tokens=5, cached_tokens=tokens - 5)):
        assert refuse_if_far_fewer(prompt, usage, "it") is None


def test_openrouter_is_told_not_to_compress(serving):
    router, other = serving(stubs.OpenRouter), serving()
    for stub in (router, other):
        stub.client().system_one("Late", ONE)
    assert router.calls[0]["plugins"] == [{"id": "context-compression", "enabled": False}]
    assert "plugins" not in other.calls[0]
