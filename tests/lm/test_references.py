import pytest

from sayso.lm.prompts.references import focus

ROWS = {"policy": "No refunds", "rows": [{"text": "a"}, {"text": "b"}, {"text": "c"}]}
DOCUMENTS = {"query": "tea", "documents": {"D00": "x", "D01": "y", "D02": "z"}}


@pytest.mark.parametrize(
    ("state", "asked", "shown"),
    [
        (ROWS, "Is `rows[1]` urgent?", {"policy": "No refunds", "rows[1]": {"text": "b"}}),
        (ROWS, "Is rows[2].text above 100?", {"policy": "No refunds", "rows[2]": {"text": "c"}}),
        (DOCUMENTS, "`documents.D01` answers `query`.", {"query": "tea", "documents.D01": "y"}),
        (
            DOCUMENTS,
            "Is `documents['D00']` like `documents.D02`?",
            {"query": "tea", "documents.D00": "x", "documents.D02": "z"},
        ),
        (["a", "b", "c"], "Is `[1]` a vowel?", {"[1]": "b"}),
        ({"cart": {"id": 4, "items": [1, 2, 3]}}, "Is `cart.items[0]` odd?", {"cart": {"id": 4}, "cart.items[0]": 1}),
    ],
)
def test_an_item_is_shown_with_everything_but_its_fellows(state, asked, shown):
    assert focus(state, asked) == (shown, asked)


@pytest.mark.parametrize(
    "asked",
    [
        "Is {} the longest?",
        "Is {} a duplicate?",
        "Does {} repeat an earlier row?",
        "Does {} differ from the others?",
        "Is {} typical of `rows`?",
    ],
)
def test_fellow_items_stay_for_a_comparison(asked):
    assert focus(ROWS, asked.format("`rows[1]`")) == (ROWS, asked.format('`rows[1]` ({"text": "b"})'))


def test_a_catch_all_option_is_no_comparison():
    assert "rows" not in focus(ROWS, "Which team gets `rows[0]`?", "Options: billing, any other one")[0]


def test_fields_of_a_record_and_turns_of_a_conversation_stay():
    state = {"user": {"name": "Ana", "city": "Graz", "age": 4}, "log": [{"role": "user"}] * 3}
    assert focus(state, "Is `user.city` in `log[0]`?") == (
        state,
        'Is `user.city` ("Graz") in `log[0]` ({"role": "user"})?',
    )


@pytest.mark.parametrize(
    "asked", ["Is `rows[3]` there?", "Is `policy.x` or example.com named?", "Is `policy` fair?", "`.`"]
)
def test_other_paths_change_nothing(asked):
    assert focus(ROWS, asked) == (ROWS, asked)


def test_the_state_is_left_as_it_was():
    focus(ROWS, "Is `rows[1]` urgent?")
    assert list(ROWS) == ["policy", "rows"]
