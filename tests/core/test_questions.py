import datetime
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sayso import Choice, InvalidQuestionError, InvalidRequestError, Noul, PromptTooLongError, Score
from sayso.core.questions import parse_questions
from sayso.core.states import parse_state
from tests.support.samples import QUESTIONS, TRANSCRIPT, URGENT

json_values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.sampled_from(["choice", "score", "noul", "user", ""]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["type", "criteria", "examples", "state", "role", "content", "tool_calls", "name"]), inner
        )
    ),
    max_leaves=12,
)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"type": "choice", "criteria": {}}, r"questions\.q\.criteria: got \{\}.*at least one option"),
        ({"type": "choice", "criteria": "a, b"}, r"questions\.q\.criteria: got 'a, b'"),
        ({"type": "choice", "criteria": []}, r"questions\.q\.criteria: got \[\].*at least one option"),
        ({"type": "choice", "criteria": ["a", "a"]}, r"questions\.q\.criteria: the option 'a' appears twice"),
        ({"type": "choice", "criteria": ["a", 2]}, r"questions\.q\.criteria: the option 2 is not text"),
        ({"type": "choice", "criteria": {1: None}}, r"questions\.q\.criteria: the key 1 is not text"),
        ({"type": "choice", "criteria": {"a": 3}}, r"questions\.q\.criteria\.a: got 3"),
        ({"type": "choice", "criteria": dict.fromkeys(map(str, range(256)))}, "got 256 options.*at most 255"),
        ({"type": "score"}, r"questions\.q\.criteria: missing\. Add the levels"),
        ({"type": "score", "criteria": {"0": "low"}}, r"questions\.q\.criteria: got \{'0': 'low'\}"),
        ({"type": "score", "criteria": ["low", None]}, r"questions\.q\.criteria\[1\]: got None"),
        ({"type": "score", "criteria": ["x"] * 51}, "got 51 levels.*at most 50"),
        ({"type": "noul", "criteria": ["yes", "no"]}, r"questions\.q\.criteria: got \['yes', 'no'\]"),
        ({"type": "noul", "criteria": {"maybe": "x"}}, r"questions\.q\.criteria: got the keys \['maybe'\]"),
        ({"type": "bool"}, r"questions\.q\.type: got 'bool'.*'noul'"),
        ({"instructions": "x"}, r"questions\.q\.type: missing"),
        (
            {"type": "noul", "instruction": "x"},
            r"questions\.q\.instruction: unknown field\. Did you mean 'instructions'",
        ),
        ({"type": "score", "critera": ["x"]}, r"questions\.q\.critera: unknown field\. Did you mean 'criteria'"),
        ({"type": "noul", "instructions": {"x": float("nan")}}, r"questions\.q\.instructions: not valid JSON"),
        ({"type": "noul", "examples": [{"state": "x"}]}, r"questions\.q\.examples\[0\]\.answer: missing"),
        ("Is it urgent?", r"questions\.q: got 'Is it urgent\?'"),
    ],
)
def test_a_bad_question_is_named_with_its_field(question, message):
    with pytest.raises(InvalidQuestionError, match=message):
        parse_questions({"q": question})


@pytest.mark.parametrize("questions", [[URGENT], {}, None, {"": URGENT}, {1: URGENT}, {"\ud800": URGENT}])
def test_questions_must_be_under_ids(questions):
    with pytest.raises(InvalidQuestionError, match=r"^questions: "):
        parse_questions(questions)


def test_the_number_of_questions_has_a_configurable_limit():
    questions = {str(number): URGENT for number in range(401)}
    with pytest.raises(InvalidQuestionError, match="got 401 questions; the limit is 400"):
        parse_questions(questions)
    assert len(parse_questions(questions, limit=401)) == 401


def test_objects_equal_dicts():
    assert parse_questions(QUESTIONS) == {
        "team": Choice(instructions="Which team?", criteria={"billing": "Payments", "technical": None}),
        "anger": Score(instructions="How upset?", criteria=("Very calm", "Annoyed", "Very angry")),
        "urgent": Noul(instructions="Is it urgent?"),
    }


def test_a_choices_options_may_be_a_list():
    expected = Choice(criteria={"billing": "Payments", "other": None})
    assert Choice(criteria=("billing", "other")).model_dump()["criteria"] == {"billing": None, "other": None}
    assert parse_questions({"q": {"type": "choice", "criteria": [{"billing": "Payments"}, "other"]}}) == {"q": expected}


def test_objects_raise_the_same_errors():
    with pytest.raises(InvalidQuestionError, match=r"^criteria: got \{\}"):
        Choice(criteria={})


def test_questions_dump_to_the_wire_shape():
    assert json.loads(Noul(criteria={True: "yes"}).model_dump_json()) == {
        "type": "noul",
        "instructions": None,
        "criteria": {"true": "yes"},
    }


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ({}, "state: missing"),
        ({"state": "x", "messages": TRANSCRIPT}, "exactly one of state and messages"),
        ({"state": 7}, "state: got 7"),
        ({"state": {"on": datetime.date(2020, 1, 1)}}, "state: not valid JSON.*date"),
        ({"state": [float("inf")]}, "state: not valid JSON"),
        ({"state": "a\ud800"}, r"state: '\\ud800' is not a Unicode character"),
        ({"messages": []}, r"messages: got \[\]"),
        ({"messages": [{"role": "usr", "content": "x"}]}, r"messages\[0\]\.role: got 'usr'\. Did you mean 'user'"),
        ({"messages": [{"role": "user", "text": "x"}]}, r"messages\[0\]\.content: missing"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, r"messages\[0\]\.tool_calls\[0\]: got \{\}"),
        ({"messages": [{"role": "user", "content": [{"type": "input_audio"}]}]}, r"content\[0\]: .*'input_audio'"),
    ],
)
def test_a_bad_state_is_named_with_its_field(context, message):
    with pytest.raises(InvalidRequestError, match=message):
        parse_state(**context)


@pytest.mark.parametrize(
    "state",
    [
        [{"sku": 1}, {"sku": 2}],
        [{"role": "admin", "content": "x"}],
        [{"role": "user", "content": "x"}, "y"],
        [{"role": "user", "name": "no content"}],
        {"messages": TRANSCRIPT, "ticket": 4},
        [],
    ],
)
def test_other_lists_are_data(state):
    assert parse_state(state).turns == ()


@pytest.mark.parametrize("state", [TRANSCRIPT, {"messages": TRANSCRIPT}])
def test_a_state_of_turns_is_a_conversation(state):
    assert parse_state(state).turns == parse_state(messages=TRANSCRIPT).turns != ()


@given(json_values)
def test_any_json_is_accepted_or_refused_with_our_error(value):
    for parse in (
        lambda: parse_questions({"q": value}),
        lambda: parse_state(value),
        lambda: parse_state(None, [value]),
    ):
        try:
            assert parse()
        except InvalidRequestError as error:
            refusal = error
        else:
            continue
        assert refusal.location


def test_errors_survive_the_trip_between_processes():
    for error in (PromptTooLongError(9, 8), InvalidQuestionError("bad", ("questions", "q"))):
        assert str(pickle.loads(pickle.dumps(error))) == str(error)
