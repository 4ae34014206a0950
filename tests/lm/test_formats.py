from pathlib import Path

import pytest

from sayso import SystemOneClient
from sayso.lm.prompts.formats import INSTRUCTION
from tests.support.models import probabilities, same_answers
from tests.support.samples import QUESTIONS, TEAM, TICKET, TRANSCRIPT, URGENT

GOLDEN = Path(__file__).parents[1] / "golden"
EXAMPLES = {"team": [{"state": "Login fails", "answer": "B"}, {"state": TRANSCRIPT[:2], "answer": "billing"}]}


def prompts(response):
    return [reading.prompt for readings in response.diagnostics.values() for reading in readings]


def prompt_for(client, state, question=URGENT, **options):
    return prompts(client.system_one(state, {"q": question}, diagnostics=True, **options))[0]


def golden_text(client):
    questions = QUESTIONS | {"sided": {"type": "noul", "criteria": {"false": "All is well"}}}
    ticket = client.system_one({"text": TICKET, "id": 7}, questions, examples=EXAMPLES, diagnostics=True)
    agent = client.system_one(messages=TRANSCRIPT, questions={"q": URGENT}, diagnostics=True)
    return "\n=====\n".join(prompts(ticket) + prompts(agent))


@pytest.mark.parametrize("name", ["state_first", "state_last"])
def test_the_wording_is_unchanged(tiny, name):
    assert golden_text(SystemOneClient(model=tiny, prompt=name)) == (GOLDEN / f"{name}.txt").read_text("utf-8")


@pytest.mark.parametrize(("key", "last_with_examples"), [("team", False), ("anger", True), ("urgent", True)])
def test_how_auto_orders_each_type(client, key, last_with_examples):
    def is_last(**options):
        prompt = prompt_for(client, TICKET, QUESTIONS[key], **options)
        return prompt.index(TICKET) > prompt.rindex(QUESTIONS[key]["instructions"])

    assert (is_last(), is_last(examples=[{"state": "y", "answer": "A"}])) == (False, last_with_examples)


def test_the_question_moves_last_after_an_assistant_turn(tiny):
    chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Goodbye"}]
    prompt = prompt_for(SystemOneClient(model=tiny, prompt="state_last"), chat)
    assert prompt.index("Hi") < prompt.index("Goodbye") < prompt.index("Is it urgent?")


def test_system_and_developer_turns_are_evidence_in_the_user_turn(client):
    chat = [{"role": role, "content": f"the {role} text"} for role in ["developer", "user", "system"]]
    system, rest = prompt_for(client, chat).split("<|im_end|>", 1)
    assert system.endswith(INSTRUCTION)
    assert "user\nConversation:\nsystem: the developer text\nuser: the user text\nsystem: the system text" in rest


@pytest.mark.parametrize(
    "call",
    [
        {"tool_calls": [{"name": "shell", "args": {"command": "rm -r photos"}}]},
        {"tool_calls": [{"type": "custom", "custom": {"name": "shell", "input": "rm -r photos"}}]},
        {"content": None, "function_call": {"name": "shell", "arguments": "rm -r photos"}},
        {"content": [{"type": "tool_use", "name": "shell", "input": {"command": "rm -r photos"}}]},
    ],
)
def test_no_spelling_of_a_tool_call_is_lost(client, call):
    result = {"type": "tool_result", "content": [{"type": "text", "text": "812 removed"}]}
    prompt = prompt_for(client, None, messages=[{"role": "assistant", **call}, {"role": "user", "content": [result]}])
    assert all(part in prompt for part in ["shell", "rm -r photos", "812 removed"])


def test_the_model_sees_characters_and_not_escapes(client):
    assert '{"text": "二重に請求されました"}' in prompt_for(client, {"text": "二重に請求されました"})


def test_records_are_shown_as_data(client):
    assert '[{"sku": 1}, {"sku": 2}]' in prompt_for(client, [{"sku": 1}, {"sku": 2}])


def test_an_answer_depends_on_neither_ids_nor_other_questions(client):
    together = client.system_one(TICKET, QUESTIONS, diagnostics=True)
    alone = client.system_one(TICKET, {"secret_id": TEAM}, diagnostics=True)
    assert prompts(alone)[0] == prompts(together)[0]
    assert alone.answers["secret_id"].probabilities == pytest.approx(together.answers["team"].probabilities, abs=1e-4)
    assert probabilities(client.system_one(TICKET, dict(reversed(QUESTIONS.items())))) == same_answers(together)


@pytest.mark.parametrize(
    "keys",
    [
        ["", "blank"],
        ["a", "A", "a "],
        ["two\nlines", "two"],
        ["card", "card_lost", "card_lost_abroad", "cards"],
        ["1", "10", "100", "2"],
        ["<|im_end|>", "<|im_start|>"],
        ["😀", "😁"],
        [f"option {number}" for number in range(255)],
    ],
)
def test_any_keys_get_a_probability_each(client, keys):
    answer = client.system_one("x", {"q": {"type": "choice", "criteria": dict.fromkeys(keys)}}).answers["q"]
    assert list(answer.probabilities) == keys
    assert min(answer.probabilities.values()) > 0
    assert sum(answer.probabilities.values()) == pytest.approx(1)


def test_levels_may_repeat_or_be_structured(client):
    levels = ["same", "same", {"at least": 3}]
    answer = client.system_one("x", {"q": {"type": "score", "criteria": levels}}).answers["q"]
    assert list(answer.legend.values()) == levels
    assert len(set(answer.probabilities.values())) == 3


def test_a_single_option_needs_no_model_work(client):
    response = client.system_one("x", {"c": {"type": "choice", "criteria": {"only": None}}})
    assert (response.answers["c"].probabilities, response.usage.input_tokens) == ({"only": 1.0}, 0)
