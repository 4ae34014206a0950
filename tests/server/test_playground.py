"""The playground in headless Chromium."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
import threading

import openai
import pytest
from playwright.sync_api import expect

from sayso import AsyncSystemOneClient, fit
from sayso.lm.readouts.logits import Calibration
from sayso.server.access import KEY_VARIABLE
from sayso.server.running import Server
from tests.support.browser import MARKUP, PHONE, browser, needs_chromium, watched_page  # noqa: F401
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.servers import KEY, REQUEST, running, sayso_server, shared_client, wait_for
from tests.support.stub_servers import Reject
from tests.support.tickets import TEAM, tickets

pytestmark = needs_chromium


@pytest.fixture(scope="module")
def http(tiny):
    with sayso_server(tiny) as http:
        yield http


@pytest.fixture(scope="module")
def fitted(tiny, tmp_path_factory):
    work = tmp_path_factory.mktemp("fit")
    rows = [row | {"labels": {"team": row["labels"]["team"]}} for row in tickets(200)]
    fit(rows, {"team": TEAM}, work / "tickets.fit", max_error=0.2, features=["words"], store=work / "store", model=tiny)
    return str(work / "tickets.fit")


@pytest.fixture
def page(browser, http):  # noqa: F811
    with watched_page(browser) as page:
        page.goto(http.url)
        yield page


@pytest.fixture
def slow_server(serving):
    """A server in front of an API that answers only while `may_answer` is set."""
    stub, may_answer = serving(), threading.Event()
    with sayso_server(AsyncSystemOneClient(base_url=stub.url)) as http:
        stub.intercept = lambda _: may_answer.wait(120) and None
        yield http.url, may_answer
        may_answer.set()


def typed(page):
    return page.locator("#state, .question :is(input, textarea)").evaluate_all("all => all.map(each => each.value)")


def expect_in_plain_view(page, selector):
    """On the screen, and not under the bar with Ask."""
    expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    box, bar = page.locator(selector).bounding_box(), page.locator("#actions").bounding_box()
    assert box["y"] + box["height"] <= bar["y"] + 1 or box["x"] >= bar["x"] + bar["width"]


def ask(page, press=None):
    """The request that the page sent, and the response that it now shows."""
    with page.expect_response("**/v1/systemone") as answered:
        page.keyboard.press(press) if press else page.click("#ask")
    expect(page.locator("#answers")).to_have_attribute("aria-busy", "false")
    return answered.value.request.post_data_json, answered.value.json()


def percents(shares):
    return [f"{share:.1%}" for share in shares]


def softmax(logits):
    return [math.exp(logit) / sum(map(math.exp, logits)) for logit in logits]


def tab_to(page, selector):
    for _ in range(60):
        page.keyboard.press("Tab")
        if page.evaluate("selector => document.activeElement.matches(selector)", selector):
            return
    pytest.fail(f"Tab never reaches {selector}")


def test_every_preset_is_answered(page):
    presets = page.locator(".preset").all()
    assert len(presets) >= 3
    for preset in presets:
        preset.click()
        sent, response = ask(page)
        assert page.locator(".answer .id").all_inner_texts() == list(sent["questions"]) == list(response["answers"])
    assert sent["questions"]["sarcastic"]["examples"][0]["answer"] is True


def test_it_shows_the_bars_the_cache_and_the_exact_prompt(page, tiny):
    ask(page)
    _, response = ask(page)
    tokens, team = response["usage"]["input_tokens"], page.locator(".answer").first
    expect(page.locator("#usage")).to_have_text(re.compile(rf"\d+ ms · {tokens} tokens, {tokens} from the cache"))
    expect(page.locator("#model")).to_have_text(tiny)
    shares = sorted(response["answers"]["team"]["probabilities"].values(), reverse=True)
    assert team.locator(".bars .share").all_inner_texts() == percents(shares)
    fill, track = (team.locator(part).first.bounding_box()["width"] for part in (".fill", ".track"))
    assert fill / track == pytest.approx(shares[0], abs=0.01)
    assert team.locator(".prompt").first.text_content() == response["x_diagnostics"]["team"][0]["prompt"]


def test_by_keyboard_alone_from_a_new_question_to_the_sliders(page):
    for _ in range(3):
        tab_to(page, ".remove")
        page.keyboard.press("Enter")
    page.keyboard.press("Enter")
    page.keyboard.type("Is it raining?")
    sent, response = ask(page, "Control+Enter")
    assert sent["questions"] == {"question_1": {"type": "noul", "instructions": "Is it raining?"}}

    tab_to(page, ".reading summary")
    page.keyboard.press("Enter")
    shares, yes = page.locator(".logits .share"), response["answers"]["question_1"]["noul"]
    expect(shares).to_have_text(percents([yes, 1 - yes]))
    tab_to(page, ".logits input")
    page.keyboard.press("End")
    tab_to(page, ".temperature")
    page.keyboard.press("End")
    logits = response["x_diagnostics"]["question_1"][0]["logits"]
    moved = float(page.get_by_label("Logit of yes").input_value())
    assert moved > logits["true"]
    expect(shares).to_have_text(percents(softmax([moved / 10, logits["false"] / 10])))
    tab_to(page, ".reset")
    page.keyboard.press("Enter")
    expect(shares).to_have_text(percents([yes, 1 - yes]))


def test_the_sliders_start_at_the_temperature_that_gave_the_answer(page, tiny, monkeypatch):
    calibration = Calibration(list_temperature=2.5, close_call=1e-9)
    monkeypatch.setattr(shared_client(tiny).model, "_calibration", calibration)
    _, response = ask(page)
    team = page.locator(".answer").first
    expect(team.locator(".degrees")).to_have_text("2.5")
    expect(team.locator(".logits .share")).to_have_text(percents(response["answers"]["team"]["probabilities"].values()))


def test_a_learned_readouts_log_odds_get_a_slider_for_no(page):
    _, response = ask(page)
    response["x_diagnostics"]["refund"][0] |= {"logits": {"true": math.log(3)}, "label_mass": None}
    page.route("**/v1/systemone", lambda route: route.fulfill(json=response))
    ask(page)
    expect(page.locator(".answer").last.locator(".logits .share")).to_have_text(["75.0%", "25.0%"])


def test_users_text_stays_text_and_fits_a_narrow_screen(page):
    page.set_viewport_size({"width": 320, "height": 640})
    page.fill("#state", MARKUP + "x" * 200)
    for field in (".id", ".criteria"):
        page.locator(f".question {field}").nth(0).fill(f"{MARKUP}\nother".replace("\n", "\n" * (field != ".id")))
    page.locator(".question .criteria").nth(1).fill(f"{MARKUP}\nother")
    page.locator(".question .id").nth(2).fill("__proto__")
    ask(page)
    for summary in page.locator(".reading summary").all():
        summary.click()
    page.click("#copy-curl")
    for shown in (".id", ".bars", ".prompt", ".logits"):
        expect(page.locator(f".answer {shown}").first).to_contain_text(MARKUP)
    expect(page.locator(".answer .id").last).to_have_text("__proto__")
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    page.locator(".question summary").first.click()
    page.locator(".question .examples").first.fill("a => <img src=x>")
    page.click("#ask")
    expect(page.locator(".problem:visible")).to_contain_text("<img src=x>")
    assert page.locator("main img, main b").count() == 0


def test_mistakes_are_marked_on_their_fields(page):
    page.set_viewport_size(PHONE)
    page.locator(".question .criteria").first.fill("")
    page.locator(".question .id").last.fill("team")
    page.click("#ask")
    expect(page.locator(".problem:visible")).to_contain_text(["at least two options", "appears twice"])
    expect_in_plain_view(page, ":focus ~ .problem")
    page.get_by_role("button", name="Support ticket").click()
    page.check("#state-is-json")
    page.click("#ask")
    expect(page.locator(".problem:visible")).to_contain_text("This is not JSON")
    page.fill("#state", '[{"role": "user", "content": [{"type": "audio"}]}]')
    ask(page)
    expect(page.locator(".problem:visible")).to_contain_text("In item 1, content, item 1: got a part of type 'audio'")
    expect(page.locator("#state")).to_be_focused()


def test_typed_work_outlives_a_reload_a_preset_and_another_tab(page, http):
    page.fill("#state", "Mine")
    page.locator(".question .criteria").first.fill("half an option")
    mine = typed(page)
    page.reload()
    assert typed(page) == mine
    page.get_by_role("button", name="Agent's action").dblclick()
    page.get_by_role("button", name="Undo the preset").click()
    assert typed(page) == mine
    expect(page.locator("#state-is-json")).not_to_be_checked()

    other = page.context.new_page()
    other.goto(http.url)
    assert typed(other) == mine
    page.get_by_role("button", name="Agent's action").click()
    other.fill("#state", "Theirs")
    page.reload()
    page.click(".undo")
    assert typed(page) == mine


def test_a_form_too_large_to_store_says_so(page):
    page.evaluate("() => { Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') } }")
    page.fill("#state", "Long")
    expect(page.get_by_text("a reload would lose it")).to_be_visible()


def test_answers_and_code_are_out_of_date_while_the_form_differs(page):
    ask(page)
    page.click("#copy-curl")
    warnings = page.locator(".notice:visible", has_text="Out of date")
    for change in [
        lambda: page.fill("#state", "Another"),
        lambda: page.check("#state-is-json"),
        lambda: page.locator(".type").first.select_option("score"),
        lambda: page.locator(".remove").first.click(),
        lambda: page.get_by_role("button", name="Agent's action").click(),
    ]:
        expect(warnings).to_have_count(0)
        change()
        expect(warnings).to_have_count(2)
        page.click(".undo")


def test_an_edit_during_the_wait_outdates_the_answers(page, slow_server):
    url, may_answer = slow_server
    page.goto(url)
    with page.expect_request("**/v1/systemone"):
        page.click("#ask")
    page.fill("#state", "Another")
    may_answer.set()
    expect(page.locator(".answer")).to_have_count(3)
    expect(page.locator("#outdated")).to_be_visible()


@pytest.mark.parametrize("screen", [PHONE, {"width": 1280, "height": 600}], ids=["phone", "laptop"])
def test_the_wait_the_focus_and_the_answers_stay_in_view(page, slow_server, screen):
    url, may_answer = slow_server
    page.set_viewport_size(screen)
    page.goto(url)
    page.click(".add")
    page.keyboard.type("Is it raining?")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"[1-9]\d* s"))
    for selector in ("#elapsed", "#cancel"):
        expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
    with page.expect_event("requestfailed"):
        page.click("#cancel")
    expect(page.locator("#status")).to_have_text("Cancelled.")

    may_answer.set()
    page.locator(".instructions").last.focus()
    ask(page, "Control+Enter")
    expect_in_plain_view(page, ".instructions:focus")
    if screen == PHONE:
        page.get_by_role("link", name="See the answers").click()
    expect_in_plain_view(page, ".answer:first-of-type h3")
    page.locator("#state").scroll_into_view_if_needed()
    ask(page)
    expect_in_plain_view(page, ".answer:first-of-type h3")


def test_the_failures_of_a_model_behind_an_api_say_what_to_do(page, serving):
    stub, released = serving(), threading.Event()

    def refusing(status):
        def refuse(_):
            raise Reject(status, {"error": {"message": MARKUP}})

        return refuse

    sdk = openai.AsyncOpenAI(base_url=stub.url, api_key="none", max_retries=0)
    with sayso_server(AsyncSystemOneClient(sdk, deadline=4)) as http:
        page.goto(http.url)
        for stub.intercept, said in [
            (refusing(429), "Too many requests.*Wait a moment"),
            (refusing(500), "no usable answer.*check the server at --base-url"),
            (lambda _: released.wait(120) and None, "took too long.*--deadline"),
        ]:
            ask(page)
            expect(page.get_by_role("alert")).to_contain_text(re.compile(said))
            assert page.locator("main img, main b").count() == 0
        page.fill("#state", "Another")
        expect(page.locator("#outdated")).to_be_visible()
        released.set()
        ask(page)
        expect(page.locator(".answer")).to_have_count(3)
        expect(page.get_by_role("alert", include_hidden=True)).to_be_empty()
    page.click("#ask")
    expect(page.get_by_role("alert")).to_contain_text("The server cannot be reached")


def test_on_a_phone_the_key_is_asked_for_in_view(page):
    page.set_viewport_size(PHONE)
    with sayso_server(AsyncSystemOneClient(model=Keywords(TICKET_KEYWORDS)), key=KEY) as http:
        page.goto(http.url)
        expect_in_plain_view(page, "#key")
        for key, said in [("", "Enter the key"), ("wrong", "does not know"), ("مفتاح", "does not know")]:
            page.fill("#key", key)
            page.locator(".add").scroll_into_view_if_needed()
            page.click("#ask")
            expect(page.locator("#key-problem")).to_contain_text(said)
            expect_in_plain_view(page, "#key-field")
        page.fill("#key", KEY)
        page.fill("#state", "My parcel is late")
        ask(page)
        expect(page.locator(".verdict").first).to_have_text("shipping")
        assert KEY not in page.evaluate("JSON.stringify([localStorage, sessionStorage])")


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
@pytest.mark.parametrize("as_json", [False, True], ids=["text", "json"])
def test_with_a_key_the_copied_code_gives_the_same_answers(page, tiny, as_json):
    with sayso_server(tiny, key=KEY) as http:
        page.goto(http.url)
        page.click("#ask")
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(KEY)
        page.set_checked("#state-is-json", as_json)
        state = f'{{"9": {json.dumps(MARKUP)}, "1": [12345678901234567891, null, true]}}'
        page.fill("#state", state)
        page.locator(".question .criteria").first.fill("2: it's two\n1\nnull")
        sent, response = ask(page)
        assert sent["state"] == (json.loads(state) if as_json else state)
        assert list(sent["questions"]["team"]["criteria"].items()) == [("2", "it's two"), ("1", None), ("null", None)]
        for button, interpreter in [("#copy-curl", "sh"), ("#copy-python", sys.executable)]:
            page.click(button)
            expect(page.locator("#copied")).to_have_text("Copied.")
            code = page.evaluate("navigator.clipboard.readText()")
            assert KEY not in code
            printed = subprocess.check_output([interpreter, "-c", code], env=os.environ | {KEY_VARIABLE: KEY})
            assert json.loads(printed)["answers"] == response["answers"]


def test_a_reply_and_its_reasoning_stand_in_for_logits(page, serving):
    stub = serving(writes=["No JSON, which a warm-up puts up with."])
    with sayso_server(
        AsyncSystemOneClient(base_url=stub.url, method="structured", reasoning={"mode": "two_step"})
    ) as http:
        page.goto(http.url)
        for _ in range(2):
            page.get_by_role("button", name="Remove").first.click()
        stub.writes = [MARKUP, '{"noul": 0.75}']
        ask(page)
    expect(page.locator(".bars .share")).to_have_text(["75.0%", "25.0%"])
    expect(page.locator(".reasoning")).to_have_text(MARKUP)
    expect(page.locator(".reply").last).to_have_text('{"noul": 0.75}')
    assert page.get_by_role("slider", include_hidden=True).count() == 0


def test_fitted_questions_appear_once_loaded_and_are_asked_beside_ones_own(page, fitted, tiny):
    may_load = threading.Event()
    with running(Server(lambda: may_load.wait() and AsyncSystemOneClient(fitted=fitted), port=0)) as (http, _):
        try:
            page.goto(http.url)
            page.fill("#state", "Since Monday my invoice is wrong. This is annoying.")
            page.click("#ask")
            expect(page.locator("#status")).to_have_text("The model is loading…")
        finally:
            may_load.set()
        expect(page.locator(".answer .id")).to_have_text(["team", "my_team", "mood", "refund"])
        expect(page.locator(".fitted")).to_contain_text(re.compile(r"Which team\?.*shipping", re.DOTALL))
        expect(page.locator(".answer .notice")).to_contain_text("Accepted.")
        expect(page.locator(".author").first).to_have_text("Answered by the fit tickets.fit, from the text's words.")
        expect(page.locator(".author").last).to_contain_text(f"Answered by {tiny}.")
        expect(page.locator("#outdated")).to_be_hidden()

        page.get_by_role("button", name="Support ticket").click()
        page.get_by_role("checkbox", name="team").uncheck()
        assert list(ask(page)[1]["answers"]) == ["my_team", "mood", "refund"]
        page.locator(".question .id").first.fill("team")
        page.click("#ask")
        expect(page.locator(".problem:visible")).to_contain_text("A fitted question is called")


def test_an_answer_that_is_not_accepted_says_why(page, fitted):
    with sayso_server(AsyncSystemOneClient(fitted=fitted), fitted_only=True) as http:
        page.goto(http.url)
        expect(page.get_by_text("This server answers no others.")).to_be_visible()
        page.fill("#state", "Who won the football last night?")
        _, response = ask(page)
        expect(page.locator(".answer .notice")).to_contain_text("Not accepted. This text is unlike the rows")

        # The other reasons are told apart by the same fields.
        for explained, said in [({"threshold": 0.995}, "threshold is 99.50%"), ({"threshold": None}, "never")]:
            response["x_explanations"]["team"] |= explained | {"familiar": True}
            page.route("**/v1/systemone", lambda route: route.fulfill(json=response))
            ask(page)
            expect(page.locator(".answer .notice")).to_contain_text(said)


def test_a_page_on_another_origin_gets_no_work_done(page, http, tiny):
    with sayso_server(tiny) as other:
        page.goto(f"{http.url}/health")
        send = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', body}).then(() => null)"
        page.evaluate(send, [f"{other.url}/v1/systemone", json.dumps(REQUEST)])
        wait_for(lambda: other.metric("sayso_requests_total", route="/v1/systemone"))
        assert other.metric("sayso_requests_total", route="/v1/systemone", status="403") == 1


def test_the_api_reference_needs_no_other_host(page):
    page.get_by_role("link", name="API reference").click()
    expect(page.get_by_text("/v1/decisions")).to_be_visible()
