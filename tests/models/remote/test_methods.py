"""What is sent and read under each method, on each kind of server."""

import asyncio
import base64
import json
import math
from pathlib import Path

import anthropic
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import (
    AsyncSystemOneClient,
    InvalidQuestionError,
    InvalidRequestError,
    MalformedAnswerError,
    ReasoningConfig,
    SystemOneClient,
)
from sayso.core.questions import Choice, letter_labels, parse_questions
from sayso.lm.prompts.json_answers import DiscreteQuestion, StructuredQuestion
from sayso.lm.prompts.verbalizers import LetteredQuestion
from sayso.lm.reads import LogitRead, Prompt
from sayso.models.remote.apis.base import Position
from sayso.models.remote.logits import read_top_logprobs
from tests.support import stub_servers as stubs
from tests.support.samples import ANGER, QUESTIONS, TEAM, TICKET, TRANSCRIPT, URGENT

ONE = {"team": TEAM}
STATED = '{"probabilities": {"billing": 0.8, "technical": 0.2}}'
WIDE = {"pick": {"type": "choice", "criteria": dict.fromkeys(f"option {number}" for number in range(30))}}
EXAMPLES = {
    "team": [{"state": "Login fails", "answer": "b", "probabilities": {"technical": 0.9, "billing": 0.05}}],
    "anger": [{"state": "Thanks!", "answer": 0}],
    "urgent": [{"state": "Fire!", "answer": True, "probabilities": {False: 0.1}}],
}
ANSWERS = {
    "structured": [STATED, '{"probabilities": {"0": 1, "1": 2, "2": 1}}', '{"noul": 0.7}'],
    "discrete": ['{"choice": "B"}', '{"score": 2}', '{"noul": false}'],
}


def turns(call, role):
    return [turn["content"] for turn in call["messages"] if turn["role"] == role]


def test_logprobs_takes_one_call_of_one_token_for_each_question(serving):
    stub = serving(stubs.OpenAIChat)
    response = stub.client().system_one(TICKET, QUESTIONS)
    assert (response.model, response.method) == ("toy", "logprobs")
    assert response.choices["team"].probabilities == pytest.approx({"billing": 2 / 3, "technical": 1 / 3})
    assert response.scores["anger"].score == pytest.approx(0.4 / 0.95)
    assert response.nouls["urgent"].noul == pytest.approx(2 / 3)
    assert [call["max_tokens"] for call in stub.calls] == [1, 1, 1]
    assert all(call["messages"][-1]["content"].endswith(TICKET) for call in stub.calls)
    assert (response.usage.output_tokens, response.usage.cached_tokens) == (3, 3 * stubs.CACHED_TOKENS)
    assert json.loads(response.model_dump_json())["x_method"] == "logprobs"


@pytest.mark.parametrize(
    ("method", "shown"),
    [
        ("logprobs", ["B", "A", "A"]),
        ("grammar", ["B", "A", "A"]),
        (
            "structured",
            [
                '{"probabilities": {"billing": 0.05, "technical": 0.9}}',
                '{"probabilities": {"0": 1.0, "1": 0.0, "2": 0.0}}',
                '{"noul": 0.9}',
            ],
        ),
        ("discrete", ['{"choice": "B"}', '{"score": 0}', '{"noul": true}']),
    ],
)
def test_examples_have_the_shape_of_the_method(serving, method, shown):
    stub = serving(writes=list(ANSWERS.get(method, ())))
    response = stub.client(method=method, max_concurrency=1, examples=EXAMPLES).system_one(TICKET, QUESTIONS)
    assert response.method == method
    assert [turns(call, "assistant") for call in stub.calls] == [[each] for each in shown]
    for call, (example,) in zip(stub.calls, EXAMPLES.values(), strict=True):
        assert [turn["role"] for turn in call["messages"]] == ["system", "user", "assistant", "user"]
        demonstration, real = turns(call, "user")
        assert demonstration.replace(example["state"], TICKET) == real


def test_the_wording_is_pinned(serving):
    prompts = []
    for method in ("logprobs", "structured", "discrete"):
        stub = serving(stubs.VLLM, writes=list(ANSWERS.get(method, ())))
        client = stub.client(method=method, max_concurrency=1, examples=EXAMPLES)
        prompts += [
            each[0].prompt for each in client.system_one(TICKET, QUESTIONS, diagnostics=True).diagnostics.values()
        ]
    reasoned = serving(writes=["Hm."]).client(reasoning={"mode": "two_step"}).system_one(TICKET, ONE, diagnostics=True)
    prompts += [reading.prompt for reading in reasoned.diagnostics["team"]]
    golden = Path(__file__).parents[2] / "golden" / "remote.txt"
    assert "\n\n=====\n\n".join(map(str.rstrip, prompts)) + "\n" == golden.read_text()


def test_json_methods_give_the_stated_numbers(serving):
    structured, discrete = (
        serving(writes=list(writes)).client(method=method, max_concurrency=1).system_one(TICKET, QUESTIONS)
        for method, writes in ANSWERS.items()
    )
    assert structured.choices["team"].probabilities == {"billing": 0.8, "technical": 0.2}
    assert structured.scores["anger"].probabilities == {0: 0.25, 1: 0.5, 2: 0.25}
    assert structured.nouls["urgent"].noul == 0.7
    assert (discrete.choices["team"].choice, discrete.choices["team"].confidence) == ("technical", 1)
    assert (discrete.scores["anger"].score, discrete.nouls["urgent"].noul) == (2, 0)


@pytest.mark.parametrize(
    ("kind", "question", "reply", "expected"),
    [
        (StructuredQuestion, TEAM, f"Sure:\n```json\n{STATED}\n```", [0.8, 0.2]),
        (StructuredQuestion, TEAM, STATED * 2, None),
        (StructuredQuestion, TEAM, '{"probabilities": {"billing": 0, "technical": 0}}', None),
        (StructuredQuestion, TEAM, '{"probabilities": {"billing": 1}}', None),
        (StructuredQuestion, TEAM, '{"probabilities": {"billing": NaN, "technical": 1}}', None),
        (StructuredQuestion, TEAM, '{"probabilities": {"billing": -1, "technical": 2}}', None),
        (StructuredQuestion, URGENT, '{"noul": null}', None),
        (StructuredQuestion, URGENT, '{"noul": 70}', None),
        (StructuredQuestion, URGENT, "0.7", None),
        (DiscreteQuestion, TEAM, '{"choice": "technical"}', [0, 1]),
        (DiscreteQuestion, TEAM, '{"choice": " b"}', [0, 1]),
        (DiscreteQuestion, TEAM | {"criteria": {"B": None, "A": None}}, '{"choice": "A"}', [1, 0]),
        (DiscreteQuestion, TEAM | {"criteria": {"None": None, "x": None}}, '{"choice": null}', None),
        (DiscreteQuestion, ANGER, '{"score": 1.0}', [0, 1, 0]),
        (DiscreteQuestion, ANGER, '{"score": 3}', None),
        (DiscreteQuestion, ANGER, '{"score": true}', None),
        (DiscreteQuestion, URGENT, '{"noul": "true"}', [1, 0]),
        (DiscreteQuestion, URGENT, '{"noul": null}', None),
    ],
)
def test_reading_json(kind, question, reply, expected):
    asking = kind(parse_questions({"q": question})["q"])
    if expected:
        assert asking.parse(reply) == pytest.approx(expected)
    else:
        with pytest.raises(MalformedAnswerError):
            asking.parse(reply)


def test_spellings_of_a_label_add_up(serving):
    stub = serving(next_tokens={"": {"A": 0.55, "B": 0.44, "b": 0.00001}})
    answer = stub.client().system_one(TICKET, ONE).choices["team"]
    assert answer.probabilities["billing"] == pytest.approx(0.556, abs=1e-3)
    stub.next_tokens = {"": {"The": 0.5, "A": 0.2, " B": 0.15, "b": 0.1}}
    assert stub.client().system_one(TICKET, ONE).choices["team"].choice == "technical"


def test_v1_never_folds_case(serving):
    stub = serving(stubs.Ollama, next_tokens={"": {"a": 0.5, "A": 0.2, " A": 0.1, "B": 0.2}})
    probabilities = stub.client(prompt="v1").system_one(TICKET, WIDE).choices["pick"].probabilities
    assert probabilities["option 26"] / probabilities["option 0"] == pytest.approx(2.5)
    assert stub.calls[0]["messages"][-1] == {"role": "assistant", "content": '{"answer": "'}


def test_a_confident_answer_reports_the_missing_labels_and_keeps_the_method(serving):
    stub = serving(next_tokens={"": {"A": 1.0, "B": math.ulp(0)}}, most_listed=1)
    client = stub.client()
    for _ in range(3):
        response = client.system_one(TICKET, ONE)
        assert (response.method, response.choices["team"].missing_labels) == ("logprobs", ("technical",))
        assert 0 < response.choices["team"].probabilities["technical"] < 1e-6
    assert json.loads(response.model_dump_json())["answers"]["team"]["x_missing_labels"] == ["technical"]
    assert len(stub.calls) == 3


def test_twenty_of_thirty_labels_listed(serving):
    chances = {label: (30 - index) / 465 for index, label in enumerate(letter_labels(30))}
    answer = serving(next_tokens={"": chances}).client().system_one(TICKET, WIDE).choices["pick"]
    assert answer.missing_labels == tuple(f"option {number}" for number in range(20, 30))
    assert list(answer.probabilities.values())[:20] == pytest.approx(list(chances.values())[:20])
    assert min(answer.probabilities.values()) > 0


def test_two_letters_are_followed_over_two_tokens(serving):
    script = {"": {"A": 0.6, "AE": 0.2, "B": 0.1, "BA": 0.1}, "A": {"B": 0.75, "C": 0.25}}
    answer = serving(next_tokens=script).client().system_one(TICKET, WIDE).choices["pick"]
    measured = {key: chance for key, chance in answer.probabilities.items() if key not in answer.missing_labels}
    assert measured == pytest.approx({"option 1": 0.45, "option 2": 0.15, "option 4": 0.2, "option 26": 0.1}, abs=1e-5)
    assert answer.probabilities["option 28"] == pytest.approx(0.1 / 3, abs=1e-5)


@given(st.lists(st.floats(1e-9, 1), min_size=2, max_size=26), st.integers(1, 20))
def test_an_estimate_is_above_zero_and_below_every_measured_label(weights, listed):
    chances = sorted(zip(letter_labels(len(weights)), weights, strict=True), key=lambda pair: -pair[1])[:listed]
    question = LetteredQuestion(Choice(criteria=dict.fromkeys(letter_labels(len(weights)))), has_prefill=False)
    position = Position(chances[0][0], [(label, math.log(weight / sum(weights))) for label, weight in chances])
    scores = read_top_logprobs(LogitRead("q", Prompt((), ""), question.spellings()), [position])
    assert set(scores.missing) == question.verbalizers.keys() - dict(chances).keys()
    assert all(-math.inf < scores.logits[key] <= scores.logits[chances[-1][0]] + 1e-9 for key in scores.missing)


@pytest.mark.parametrize("kind", [stubs.VLLM, stubs.SGLang])
def test_exact_scores_reach_labels_that_no_list_holds(serving, kind):
    stub = serving(kind, most_listed=1, next_tokens={"": {"I": 0.9, " A": 0.02, " a": 0.01, " B": 0.01}})
    response = stub.client().system_one(TICKET, ONE, diagnostics=True)
    assert response.choices["team"].probabilities["billing"] == pytest.approx(0.75)
    assert response.choices["team"].missing_labels == ()
    assert response.diagnostics["team"][0].label_mass == pytest.approx(0.04)
    assert len(stub.calls) == 1
    stub.next_tokens = {"": {" A": 0.5, " AE": 0.3, " B": 0.2}, "A": {"B": 1.0}, "B": {"D": 0.5, "x": 0.5}}
    probabilities = stub.client().system_one(TICKET, WIDE).choices["pick"].probabilities
    assert [probabilities[f"option {number}"] for number in (1, 4, 29)] == pytest.approx([5 / 9, 3 / 9, 1 / 9])


FRAGILE_SGLANG = ["0.5.14", "0.5.15.post1", "0.5.18", "0.5.20", "0.5.23", "0.0.0.dev1", None]


@pytest.mark.parametrize(
    ("kind", "script"), [(stubs.OldVLLM, {}), *((stubs.SGLang, {"version": each}) for each in FRAGILE_SGLANG)]
)
def test_a_release_that_cannot_score_tokens_gives_its_list(serving, kind, script):
    stub = serving(kind, most_listed=1, **script)
    assert stub.client().system_one(TICKET, ONE).choices["team"].missing_labels == ("technical",)
    assert len(stub.calls) == 1
    assert not any(each.path == "/v1/score" for each in stub.received)


def test_sglang_scores_with_the_callers_adapter_or_not_at_all(serving):
    extra_body = {"lora_path": "tickets", "priority": 3, "temperature": 0.5}
    new, old, plain = (serving(stubs.SGLang, version=version) for version in ("1.0.1", "0.5.13", "0.5.13"))
    for stub in (new, old):
        stub.client(extra_body=extra_body).system_one(TICKET, ONE)
    plain.client().system_one(TICKET, ONE)
    assert [stub.received[-1].path for stub in (new, old, plain)] == ["/v1/score", "/v1/chat/completions", "/v1/score"]
    assert new.calls[0].items() >= {"model": "toy:tickets", "lora_path": "tickets", "priority": 3}.items()
    assert old.calls[0]["lora_path"] == "tickets"


@pytest.mark.parametrize(("kind", "field"), [(stubs.VLLM, "structured_outputs"), (stubs.SGLang, "ebnf")])
def test_a_grammar_goes_in_the_field_that_the_server_reads(serving, kind, field):
    stub = serving(kind)
    stub.client(method="grammar").system_one(TICKET, ONE)
    assert json.dumps('root ::= " A" | " B"') in json.dumps(stub.calls[0][field])


@pytest.mark.parametrize(
    ("kind", "api", "method", "prefill"),
    [
        (stubs.OpenAIChat, None, "logprobs", False),
        (stubs.OpenAIChat, "responses", "logprobs", False),
        (stubs.OpenAIOptionalReasoning, None, "logprobs", False),
        (stubs.OpenAIReasoning, None, "structured", False),
        (stubs.OpenAIReasoning, "responses", "structured", False),
        (stubs.Gemini, None, "structured", False),
        (stubs.Ollama, None, "logprobs", True),
        (stubs.Ollama, "responses", "structured", False),
        (stubs.LMStudio, None, "structured", False),
        (stubs.VLLM, None, "logprobs", True),
        (stubs.Anthropic, "messages", "structured", False),
    ],
)
def test_auto_takes_what_the_server_really_supports(serving, kind, api, method, prefill):
    stub = serving(kind, writes=[STATED])
    client = stub.client(api=api)
    response = client.system_one(TICKET, ONE)
    assert (response.method, response.choices["team"].choice) == (method, "billing")
    assert response.usage.cached_tokens == stubs.CACHED_TOKENS
    probes = len(stub.received)
    client.system_one("Another", ONE)
    assert len(stub.received) == probes + 1
    assert (stub.calls[0].get("messages", [{}])[-1].get("role") == "assistant") == prefill


@pytest.mark.parametrize("options", [{"method": "logprobs"}, {"method": "grammar"}, {"prompt": "v1"}])
def test_a_method_that_was_asked_for_is_never_replaced(serving, options):
    with pytest.raises(InvalidRequestError, match="no log-probabilities"):
        serving(stubs.Gemini).client(**options).system_one(TICKET, ONE)


@pytest.mark.parametrize("kind", [stubs.Ollama, stubs.OpenAIChat])
def test_a_grammar_that_is_dropped_or_rejected_is_an_error(serving, kind):
    with pytest.raises(InvalidRequestError, match="enforces none"):
        serving(kind).client(method="grammar").system_one(TICKET, ONE)


def test_v1_needs_a_prefill(serving):
    with pytest.raises(InvalidRequestError, match=r"prompt: 'v1' needs .* prefill"):
        serving(stubs.OpenAIChat).client(prompt="v1").system_one(TICKET, ONE)


@pytest.mark.parametrize(
    ("rejected", "sent"), [(["json_schema"], "json_object"), (["json_schema", "json_object"], None)]
)
def test_a_schema_falls_back_to_the_prompt(serving, rejected, sent):
    class Choosy(stubs.Stub):
        def v1_chat_completions(self, body):
            if body.get("response_format", {}).get("type") in rejected or body["messages"][0]["role"] == "system":
                raise stubs.invalid("no")
            return super().v1_chat_completions(body)

    stub = serving(Choosy, writes=[STATED])
    assert stub.client(method="structured").system_one(TICKET, ONE).choices["team"].choice == "billing"
    assert stub.calls[0].get("response_format", {}).get("type") == sent


def test_anthropic_is_told_what_to_cache(serving):
    stub = serving(stubs.Anthropic, writes=[STATED])
    with SystemOneClient(
        anthropic.Anthropic(base_url=stub.root, api_key="k"), model="toy", examples=EXAMPLES
    ) as client:
        usage = client.system_one(TICKET, ONE).usage
    question, state = stub.calls[0]["messages"][-1]["content"]
    assert ("cache_control" in question, TICKET in question["text"], TICKET in state["text"]) == (True, False, True)
    assert stub.calls[0]["output_config"]["format"]["schema"]["required"] == ["probabilities"]
    assert (usage.input_tokens, usage.cached_tokens) == (30, stubs.CACHED_TOKENS)


@pytest.mark.parametrize("sdk", [openai.AsyncOpenAI, openai.OpenAI, anthropic.AsyncAnthropic])
def test_async_clients(serving, sdk):
    is_anthropic = sdk is anthropic.AsyncAnthropic
    stub = serving(stubs.Anthropic if is_anthropic else stubs.Stub, writes=[STATED])
    provider = sdk(base_url=stub.root if is_anthropic else stub.url, api_key="k")

    async def ask():
        if sdk is not openai.OpenAI:
            await provider.models.list()  # Its connection now belongs to this loop.
        async with AsyncSystemOneClient(provider, model="toy") as client:
            many = [response async for response in client.system_one_many(["a", "b"], ONE)]
            return [*many, await client.system_one(TICKET, ONE)]

    assert [response.choices["team"].choice for response in asyncio.run(ask())] == ["billing"] * 3
    assert not provider.is_closed()


@pytest.mark.parametrize(("method", "answer"), [("logprobs", "B"), ("discrete", '{"choice": "B"}')])
def test_two_step_shows_the_same_examples_in_both_passes(serving, method, answer):
    stub = serving(writes=["It is about money.", '{"choice": "A"}'])
    client = stub.client(method=method, reasoning=ReasoningConfig(mode="two_step"), examples=EXAMPLES)
    response = client.system_one(TICKET, ONE)
    analysis, verdict = stub.calls
    assert turns(analysis, "assistant") == [answer]
    assert verdict["messages"][:4] == analysis["messages"]
    assert turns(verdict, "assistant") == [answer, "It is about money."]
    assert analysis.keys().isdisjoint({"logprobs", "response_format"})
    assert response.reasoning == {"team": "It is about money."}
    assert response.usage.reasoning_tokens == 10 < response.usage.output_tokens


@pytest.mark.parametrize(
    ("kind", "api", "config", "sent"),
    [
        (stubs.OpenAIReasoning, None, {"effort": "high"}, {"reasoning_effort": "high"}),
        (
            stubs.OpenAIReasoning,
            "responses",
            {"summary": "auto"},
            {"reasoning": {"effort": "medium", "summary": "auto"}},
        ),
        (
            stubs.Anthropic,
            "messages",
            {"budget_tokens": 2000},
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
        ),
        (stubs.Anthropic, "messages", {}, {"thinking": {"type": "adaptive", "display": "summarized"}}),
    ],
)
def test_native_reasoning_takes_one_call(serving, kind, api, config, sent):
    stub = serving(kind, writes=[STATED])
    response = stub.client(api=api, reasoning=ReasoningConfig(**config)).system_one(TICKET, ONE)
    (call,) = stub.calls
    assert call.items() >= sent.items()
    assert (response.reasoning, response.usage.reasoning_tokens) == ({"team": "Let me see."}, 6)


ALWAYS_THINKS = {"thinking_types": ("adaptive",)}
ONLY_BUDGETS = {"thinking_types": ("disabled", "enabled"), "efforts": ()}


@pytest.mark.parametrize(
    ("script", "reasoning", "expected"),
    [
        ({}, None, ("disabled", None, None)),
        ({"thinking_types": ("between_tools", "adaptive")}, None, ("between_tools", None, None)),
        (ALWAYS_THINKS, None, (None, None, "low")),
        (ALWAYS_THINKS, {"effort": "minimal"}, ("adaptive", None, "low")),
        (ALWAYS_THINKS, {"budget_tokens": 500}, ("adaptive", None, "low")),
        (ALWAYS_THINKS, {"budget_tokens": 8000}, ("adaptive", None, "medium")),
        ({"efforts": ("low", "medium", "high")}, {"effort": "xhigh"}, ("adaptive", None, "high")),
        (ONLY_BUDGETS, {}, ("enabled", 4096, None)),
        (ONLY_BUDGETS, {"effort": "minimal"}, ("enabled", 1024, None)),
        (ONLY_BUDGETS, {"budget_tokens": 500, "effort": "high"}, ("enabled", 1024, None)),
    ],
)
def test_anthropic_thinks_as_near_to_what_was_asked_as_the_model_allows(serving, script, reasoning, expected):
    stub = serving(stubs.Anthropic, writes=[STATED], **script)
    stub.client(api="messages", reasoning=reasoning).system_one(TICKET, ONE)
    (call,) = stub.calls
    thinking, output = call.get("thinking", {}), call["output_config"]
    assert (thinking.get("type"), thinking.get("budget_tokens"), output.get("effort")) == expected
    assert "format" in output


@pytest.mark.parametrize(
    ("kind", "api", "reasoning", "sent"),
    [
        (stubs.OpenAIReasoning, None, None, {"reasoning_effort": "minimal"}),
        (stubs.OpenAIReasoning, "responses", None, {"reasoning": {"effort": "minimal"}}),
        (stubs.GeminiThinking, None, None, {"reasoning_effort": "low"}),
        (stubs.GeminiThinking, None, {"effort": "minimal"}, {"reasoning_effort": "low"}),
    ],
)
def test_a_model_that_cannot_stop_thinking_thinks_as_little_as_it_can(serving, kind, api, reasoning, sent):
    stub = serving(kind, writes=[STATED])
    stub.client(api=api, reasoning=reasoning).system_one(TICKET, ONE)
    assert stub.calls[0].items() >= sent.items()


@pytest.mark.parametrize("kind", [stubs.OpenAIOptionalReasoning, stubs.VLLM])
def test_labels_are_scored_after_native_reasoning(serving, kind):
    stub = serving(kind, writes=["A"])
    response = stub.client(reasoning=ReasoningConfig(mode="native")).system_one(TICKET, ONE)
    assert [stub.thinks(call) for call in stub.calls] == [True, False]
    assert turns(stub.calls[1], "assistant")[0] == response.reasoning["team"] == "Let me see.\n\nA"
    assert response.choices["team"].probabilities["billing"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(("kind", "limit"), [(stubs.OpenAIChat, 50), (stubs.OpenAIReasoning, 50 + 4096)])
def test_only_a_model_that_cannot_stop_thinking_gets_more_than_its_budget(serving, kind, limit):
    stub = serving(kind, writes=[STATED])
    stub.client(reasoning=ReasoningConfig(budget_tokens=50)).system_one(TICKET, ONE)
    assert stub.calls[0].get("max_tokens", stub.calls[0].get("max_completion_tokens")) == limit


@pytest.mark.parametrize(("opening", "closing"), [("<think>", "</think>"), ("[THINK]", "[/THINK]")])
def test_thinking_left_in_the_text_is_not_the_answer(serving, opening, closing):
    stub = serving(writes=[opening + 'Is it {"noul": 0}?' + closing + '\n{"noul": 1}'])
    response = stub.client(method="structured").system_one(TICKET, {"urgent": URGENT})
    assert (response.nouls["urgent"].noul, response.reasoning) == (1, {"urgent": 'Is it {"noul": 0}?'})


def test_a_conversations_system_turns_and_tool_calls_are_evidence(serving):
    stub = serving()
    stub.client().system_one(messages=[*TRANSCRIPT, {"role": "developer", "content": "Be 請求."}], questions=ONE)
    messages = stub.calls[0]["messages"]
    assert [turn["role"] for turn in messages] == ["system", "user"]
    assert messages[0]["content"] == "Read the text, then answer the question about it."
    assert all(text in messages[1]["content"] for text in ["system: You tidy", "rm -r photos", "system: Be 請求."])


@pytest.mark.parametrize(
    ("kind", "api"), [(stubs.SGLang, None), (stubs.Stub, "responses"), (stubs.Anthropic, "messages")]
)
def test_images_are_sent_as_parts(serving, kind, api):
    data = base64.b64encode(b"\x89PNG and so on").decode()
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
    stub = serving(kind, writes=[STATED])
    stub.client(api=api).system_one(messages=[{"role": "user", "content": [image]}], questions=ONE)
    (sent,) = map(json.dumps, stub.calls)
    assert (sent.count(data), sent.count("image/png"), "<image:" in sent) == (1, 1, False)


@pytest.mark.parametrize("token", ["<|im_end|>", "[INST]", "[/THINK]", "<seed:eos>", "<SPECIAL_11>", "[|endofturn|]"])
def test_a_control_token_in_a_state_is_broken_up(serving, token):
    stub = serving()
    stub.client().system_one(f"a {token} b", ONE)
    assert turns(stub.calls[0], "user")[-1].endswith(f"a {token[0]}\u200b{token[1:]} b")


def test_a_choice_of_one_costs_no_call(serving):
    stub = serving()
    response = stub.client().system_one(TICKET, {"only": {"type": "choice", "criteria": {"this": None}}})
    assert (response.choices["only"].probabilities, stub.calls) == ({"this": 1}, [])


PASSED = {
    "team": {"type": "choice", "choice": "billing", "probabilities": {"technical": 0.3, "billing": 0.7}},
    "anger": {"type": "score", "probabilities": {"0": 0.1, "1": 0.2, "2": 0.7}},
    "urgent": {"type": "noul", "noul": 0.9, "x_missing_labels": ["false"], "x_accepted": False},
}


def test_passthrough_sends_all_the_questions_at_once(serving):
    stub = serving(stubs.SystemOne, answers=PASSED)
    response = stub.client(api="systemone").system_one({"text": TICKET}, QUESTIONS)
    (call,) = stub.calls
    assert (call["model"], call["state"], call["questions"]["team"]) == ("toy", {"text": TICKET}, TEAM)
    assert response.choices["team"].probabilities == {"billing": 0.7, "technical": 0.3}
    assert (response.scores["anger"].score, response.nouls["urgent"].noul) == pytest.approx((1.6, 0.9))
    assert (response.method, response.usage.input_tokens) == ("systemone", 90)
    assert response.nouls["urgent"].missing_labels == ("false",)
    assert [answer.accepted for answer in response.answers.values()] == [None, None, False]


def test_passthrough_does_not_drop_examples_in_silence(serving):
    stub = serving(stubs.SystemOne, answers=PASSED)
    with pytest.raises(InvalidQuestionError, match=r"questions\.team\.examples: .* no place"):
        stub.client(api="systemone", examples=EXAMPLES).system_one(TICKET, QUESTIONS)
    assert stub.calls == []
