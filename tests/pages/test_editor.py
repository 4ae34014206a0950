"""The question editor by itself, in Chromium. What it gives is checked by the parser that the server uses."""

import json

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from playwright.sync_api import expect

from sayso import AsyncSystemOneClient
from sayso.core.questions import demonstrations, outcomes, parse_questions, wire_answer
from tests.support.browser import browser, needs_chromium, watched_page  # noqa: F401
from tests.support.keywords import Keywords
from tests.support.servers import sayso_server
from tests.support.tickets import QUESTIONS

pytestmark = needs_chromium

_START = """async () => {
  Object.assign(window, await import("/shared/editor.js"), await import("/shared/json.js"));
  window.editor = new QuestionEditor(document.body.appendChild(document.createElement("div")));
}"""


@pytest.fixture(scope="module")
def http():
    with sayso_server(AsyncSystemOneClient(model=Keywords({}))) as http:
        yield http


@pytest.fixture(scope="module")
def page(browser, http):  # noqa: F811
    with watched_page(browser) as page:
        page.goto(f"{http.url}/health")
        page.evaluate(_START)
        yield page


def load(page, questions):
    page.evaluate("text => editor.load(parseJson(text))", json.dumps(questions))


def read(page):
    return json.loads(page.evaluate("toJson(editor.read())"))


def meaning(questions):
    parsed = parse_questions(questions)
    return [(key, each.model_dump_json(), demonstrations(key, each)) for key, each in parsed.items()]


_PIECES = ["a", "B", "2", "10", " ", "\n", "\r", ": ", ":", "=>", '"', "[", "]", "{", "}", "\\", ",", "user: ", "نعم"]
texts = st.lists(st.sampled_from(_PIECES), max_size=4).map("".join)
contents = texts | st.dictionaries(texts, texts, max_size=4) | st.lists(texts, max_size=4)


@st.composite
def questions(draw):
    kind = draw(st.sampled_from(["choice", "score", "noul"]))
    criteria = {
        "choice": st.dictionaries(texts, st.none() | contents, min_size=2, max_size=4),
        "score": st.lists(contents, min_size=2, max_size=4, unique_by=json.dumps),
        "noul": st.none() | st.builds(lambda yes, no: {"true": yes, "false": no}, contents, contents),
    }
    question = {"type": kind, "instructions": draw(contents) or "Why?", "criteria": draw(criteria[kind])}
    parsed = parse_questions({"q": question})["q"]
    answers = st.sampled_from([wire_answer(parsed, outcome) for outcome in outcomes(parsed)])
    weights = st.sampled_from([None, None, dict.fromkeys(outcomes(parsed), 0.5)])
    example = st.fixed_dictionaries({"state": contents, "answer": answers, "probabilities": weights})
    return question | {"examples": draw(st.lists(example, max_size=3))}


def test_any_question_comes_out_as_it_went_in(page):
    @settings(max_examples=200, phases=[Phase.generate])
    @given(questions())
    def check(question):
        load(page, {"2": question, "1": QUESTIONS["team"]})
        assert meaning(read(page)) == meaning({"2": question, "1": QUESTIONS["team"]})

    check()


TURNS = [{"role": "user", "content": "a => b"}, {"role": "assistant", "content": "Hello"}]


@pytest.mark.parametrize(
    ("key", "typed", "state", "outcome"),
    [
        ("mood", "Grr => furious", "Grr", "2"),
        ("mood", "Grr => 1", "Grr", "1"),
        ("team", "[urgent] a => b => Billing", "[urgent] a => b", "billing"),
        ("money", "Pay me => True", "Pay me", "true"),
        ("money", "Hello => NO", "Hello", "false"),
        ("money", f"{json.dumps(TURNS)} => yes", TURNS, "true"),
        ("money", f"{json.dumps(TURNS, indent=2)}\n=> yes", TURNS, "true"),
        ("money", "User: Hi\nassistant: Hello => no", [TURNS[0] | {"content": "Hi"}, TURNS[1]], "false"),
        ("money", '{"order": 12345678901234567891} => yes', {"order": 12345678901234567891}, "true"),
    ],
)
def test_examples_are_read_as_people_write_them(page, key, typed, state, outcome):
    load(page, {key: QUESTIONS[key]})
    page.click("summary")
    page.fill(".examples", typed)
    [(_, _, [example])] = meaning(read(page))
    assert (example.state.data, example.outcome) == (state, outcome)


@pytest.mark.parametrize(
    ("key", "field", "typed", "said"),
    [
        ("team", ".criteria", "", "Write at least two options, one a line."),
        ("team", ".criteria", '{"billing": "Payments"}', "is the only option"),
        ("team", ".criteria", "billing, technical", "Put each option on a line of its own."),
        ("team", ".criteria", '{"billing": 1,\n"technical"', "looks like JSON"),
        ("team", ".criteria", "a\nb\na: again", "appears twice"),
        ("team", ".criteria", "\n".join(map(str, range(256))), "the most is 255"),
        ("mood", ".criteria", "Calm", "is the only level"),
        ("mood", ".examples", "Grr => Livid", "not one of the levels"),
        ("money", ".examples", "Pay me\nHello => no", "has no answer"),
        ("money", ".examples", '[{"role": "user"] => no', "is not valid JSON"),
        ("money", ".instructions", " ", "Write the question"),
        ("money", ".id", "", "Give the question a short name"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_marked_on_its_field_until_it_is_edited(page, key, field, typed, said):
    load(page, {key: QUESTIONS[key]})
    page.click("summary")
    page.fill(field, typed)
    page.click("summary")
    assert read(page) is None
    expect(page.locator("[aria-invalid=true]")).to_be_focused()
    expect(page.locator(field)).to_be_focused()
    expect(page.locator(".problem:visible")).to_contain_text(said)
    page.keyboard.type("x")
    expect(page.locator(".problem:visible")).to_have_count(0)


def test_options_pasted_as_json_are_understood(page):
    load(page, {"team": QUESTIONS["team"]})
    page.fill(".criteria", '{"billing": "Payments", "technical": null}')
    assert read(page)["team"]["criteria"] == {"billing": "Payments", "technical": None}


def test_the_servers_complaint_is_put_on_its_field(page, http):
    load(page, QUESTIONS)
    page.locator("summary").nth(1).click()
    page.locator(".examples").nth(1).fill("Hm => Calm\nGrr => 7")
    [detail] = http.post("/v1/systemone", json={"state": "Hi", "questions": read(page)}).json()["detail"]
    assert page.evaluate("({loc, msg}) => editor.showError(loc, msg)", detail)
    expect(page.locator(".examples").nth(1)).to_be_focused()
    expect(page.locator(".problem:visible")).to_contain_text("Example 2: Answer 7 does not match")
    assert not page.evaluate("editor.showError(['body', 'state'], 'missing.')")


def test_a_double_click_removes_one_question_and_all_can_be_undone(page):
    load(page, QUESTIONS)
    page.locator(".instructions").first.press_sequentially("So: ")
    typed = read(page)
    page.locator(".remove").first.dblclick()
    assert list(read(page)) == ["mood", "money"]
    page.evaluate("editor.draft = JSON.parse(JSON.stringify(editor.draft))")
    page.press(".add", "Control+z")
    assert read(page) == typed != QUESTIONS
    page.click(".undo")
    assert read(page) == QUESTIONS
    page.click(".redo")
    assert read(page) == typed
