"""The playground in headless Chromium."""

import json
import math
import os
import re
import shutil
import subprocess
import sys

import pytest
from playwright.sync_api import expect, sync_playwright

from sayso import AsyncSystemOneClient
from sayso.lm.readouts.logits import Calibration
from sayso.server.access import KEY_VARIABLE
from tests.server.test_models import fitted  # noqa: F401
from tests.support.servers import KEY, REQUEST, sayso_server, shared_client, wait_for

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MARKUP = """<img src=x onerror="document.title='run'"><b>it's</b> $(echo) \\n 請求"""

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM or not shutil.which("curl"), reason="needs chromium and curl"),
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def http(tiny):
    with sayso_server(tiny) as http:
        yield http


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE)


@pytest.fixture
def page(browser, http):
    """Fails the test if a script fails, or if the page breaks its own content policy or asks another host."""
    faults = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith("http://127.0.0.1:") or faults.append(sent.url))
        page.goto(http.url)
        yield page
    assert faults == []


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
    presets = page.locator("#presets button").all()
    assert len(presets) >= 3
    for preset in presets:
        preset.click()
        sent, response = ask(page)
        assert page.locator(".answer .id").all_inner_texts() == list(sent["questions"]) == list(response["answers"])
    assert sent["questions"]["sarcastic"]["examples"][0]["answer"] == "yes"


def test_it_shows_the_bars_the_cache_and_the_exact_prompt(page, tiny):
    ask(page)
    _, response = ask(page)
    tokens, team = response["usage"]["input_tokens"], page.locator(".answer").first
    expect(page.locator("#status")).to_have_text(re.compile(rf"\d+ ms · {tokens} tokens, {tokens} from the cache"))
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
    page.locator(".question .examples").first.evaluate("(field, text) => field.value = text", "a => <img src=x>")
    ask(page)
    expect(page.get_by_role("alert")).to_contain_text("<img src=x>")
    assert page.locator("main img, main b").count() == 0


def test_mistakes_are_explained(page):
    page.locator(".question .criteria").first.fill("")
    ask(page)
    expect(page.get_by_role("alert")).to_contain_text("questions.team.criteria: got {}")
    page.locator(".question .id").last.fill("team")
    page.click("#ask")
    expect(page.get_by_role("alert")).to_contain_text("“team” appears twice")
    page.get_by_role("button", name="Support ticket").click()
    page.check("#state-is-json")
    page.click("#ask")
    expect(page.get_by_role("alert")).to_contain_text("The state is not JSON")


@pytest.mark.parametrize("as_json", [False, True], ids=["text", "json"])
def test_with_a_key_the_copied_code_gives_the_same_answers(page, tiny, as_json):
    with sayso_server(tiny, key=KEY) as http:
        page.goto(http.url)
        ask(page)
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


def test_a_fitted_folders_questions_are_a_preset(page, fitted):  # noqa: F811
    with sayso_server(AsyncSystemOneClient(fitted=fitted), fitted_only=True) as http:
        page.goto(http.url)
        page.get_by_role("button", name="Fitted questions").click()
        sent, _ = ask(page)
    assert "questions" not in sent
    expect(page.locator(".answer h3")).to_have_text(re.compile("team billing .*accepted"))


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
