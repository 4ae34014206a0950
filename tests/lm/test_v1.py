from pathlib import Path

import pytest

from sayso import InvalidQuestionError, InvalidRequestError, SystemOneClient
from sayso.core.questions import parse_questions
from sayso.core.scoring import softmax, v1_noul
from sayso.core.states import Turn, parse_state
from sayso.lm.prompts import v1
from tests.support.models import plain_logits
from tests.support.samples import QUESTIONS, TICKET, TRANSCRIPT, URGENT

GOLDEN = Path(__file__).parents[1] / "golden"


@pytest.fixture(scope="module")
def client(tiny):
    with SystemOneClient(model=tiny, prompt="v1", device="cpu") as client:
        yield client


def render(question, **context):
    (parsed,) = parse_questions({"q": question}).values()
    return v1.render("SYSTEM", parsed, parse_state(**context or {"state": "x"}, always_data=True))


def test_the_prompts_are_unchanged(client):
    response = client.system_one({"z": ["é", {"b": 1, "a": None}], "a": TICKET}, QUESTIONS, diagnostics=True)
    prompts = "\n=====\n".join(reading.prompt for (reading,) in response.diagnostics.values())
    assert prompts == (GOLDEN / "v1.txt").read_text("utf-8")


def test_answers_follow_from_the_raw_logits(client, tiny):
    response = client.system_one(TICKET, QUESTIONS, diagnostics=True)
    shares = {}
    for key, (reading,) in response.diagnostics.items():
        label_ids = [token for ((token,),) in reading.label_token_ids.values()]
        expected = plain_logits(tiny, tuple(reading.token_ids))[label_ids].tolist()
        assert list(reading.logits.values()) == pytest.approx(expected, abs=1e-4)
        shares[key] = softmax(expected)
    assert response.answers["team"].probabilities["technical"] == pytest.approx(shares["team"][1], abs=1e-4)
    assert response.answers["anger"].score == pytest.approx(shares["anger"][1] + 2 * shares["anger"][2], abs=1e-4)
    assert response.answers["urgent"].noul == pytest.approx(v1_noul(shares["urgent"]), abs=1e-4)


def test_a_text_state_keeps_its_quotes_and_a_list_of_turns_is_data():
    assert render(URGENT, state="red").turns[1].content.startswith('State:\n"red"\n\nReminder')
    turns = [{"role": "user", "content": "hi"}]
    assert render(URGENT, state=turns).turns[1].content.startswith('State:\n[{"content":"hi","role":"user"}]\n')


def test_messages_keep_their_turns_and_merge_a_leading_system_turn():
    chat = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}]
    *turns, asking = render(URGENT, messages=chat).turns
    assert turns == [Turn("system", "SYSTEM"), Turn("user", "hi"), Turn("assistant", "hello")]
    assert (asking.role, asking.content[:9]) == ("user", "Reminder:")
    merged = render(URGENT, messages=[{"role": "system", "content": "Be brief."}, *chat])
    assert merged.turns == (Turn("system", "SYSTEM\nBe brief."), *turns[1:], asking)


def test_tool_calls_reach_a_model_whose_template_drops_them(client):
    ((reading,),) = client.system_one(
        messages=TRANSCRIPT, questions={"q": URGENT}, diagnostics=True
    ).diagnostics.values()
    assert "rm -r photos" in reading.prompt
    assert "812 files removed" in reading.prompt


@pytest.mark.parametrize(("levels", "last", "prefill"), [(10, "9", '{"answer": '), (11, "K", '{"answer": "')])
def test_long_rubrics_use_letters(levels, last, prefill):
    prompt = render({"type": "score", "criteria": ["x"] * levels})
    assert prompt.turns[1].content.endswith(f'{{"answer":"{levels - 1}","description":"x","label":"{last}"}}]')
    assert prompt.prefill == prefill


def test_structured_instructions_and_criteria_are_json():
    question = {"type": "noul", "instructions": {"b": 1, "a": "é"}, "criteria": {"true": "y", "false": None}}
    assert '\n{"a":"é","b":1}\nTruth rubric:\n{"false":null,"true":"y"}\n' in render(question).turns[1].content


def test_fifty_options_have_case_sensitive_labels_and_more_are_refused(client):
    def choice(count):
        return {"q": {"type": "choice", "criteria": dict.fromkeys(map(str, range(count)))}}

    (reading,) = client.system_one("x", choice(50), diagnostics=True).diagnostics["q"]
    assert reading.label_token_ids["A"] != reading.label_token_ids["a"]
    assert list(reading.logits)[-1] == "x"
    with pytest.raises(InvalidQuestionError, match=r"questions\.q\.criteria: got 51 options"):
        client.system_one("x", choice(51))


def test_examples_are_refused(client):
    with pytest.raises(InvalidQuestionError, match="'v1' has no place for examples"):
        client.system_one("x", {"q": URGENT}, examples=[{"state": "y", "answer": True}])


def test_a_template_without_system_turns_is_refused(make_tiny):
    template = "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}"
    client = SystemOneClient(model=make_tiny(template=template), prompt="v1")
    with pytest.raises(InvalidRequestError, match=r"No system role.*Use the default prompt"):
        client.system_one("x", {"q": URGENT})
