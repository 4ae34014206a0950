"""The page in Chromium, through to the exported file."""

import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from sayso.review.running import ReviewServer
from tests.support.browser import MARKUP, PHONE, browser, needs_chromium, watched_page  # noqa: F401
from tests.support.labelling import read_csv
from tests.support.reviews import TICKETS, TRUTH, open_session, write_tickets
from tests.support.servers import running
from tests.support.tickets import MONEY, QUESTIONS, TEAM

pytestmark = needs_chromium

ARABIC = "لم يصل الطرد parcel بعد، أين هو؟"
TEAMS = list(TEAM["criteria"])


@pytest.fixture
def page(browser):  # noqa: F811
    with watched_page(browser) as page:
        page.set_default_timeout(60_000)
        yield page


@pytest.fixture
def review(page):
    """Starts a review, and opens its page at a step."""
    with ExitStack() as stack:

        def start(path, questions=None, step="ask"):
            session = stack.enter_context(open_session(path, questions))
            stack.enter_context(running(server := ReviewServer(session)))
            page.goto(f"{server.page_url}&step={step}")
            return session

        yield start


def text_on(page):
    return page.locator("#text").text_content().strip()


def press_for_next_row(page, *keys):
    """Gives the text of the row that the keys answered."""
    text, row = text_on(page), page.locator("#reader").get_attribute("data-row")
    for key in keys:
        page.keyboard.press(key)
    page.wait_for_function("row => document.querySelector('#reader')?.dataset.row !== row", arg=row)
    return text


def tab_to(page, name):
    """Presses the control with that name, by the keyboard alone."""
    control = page.get_by_role("button", name=name).or_(page.get_by_role("link", name=name))
    expect(control).to_be_visible()
    for _ in range(40):
        if control.evaluate("control => control === document.activeElement"):
            page.keyboard.press("Enter")
            return
        page.keyboard.press("Tab")
    pytest.fail(f"the keyboard never reached {name}")


def assert_fits_and_is_labelled(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    unnamed = r"^\s*- (?:button|link|textbox|searchbox|combobox|checkbox|radio|progressbar|img)(?:$|:| \[)"
    assert re.findall(unnamed, page.locator("body").aria_snapshot(), re.MULTILINE) == []


def test_from_a_raw_file_to_certified_answers_by_keyboard_on_a_narrow_screen(page, review, inbox, tmp_path):
    page.set_viewport_size(PHONE)
    review(inbox)
    expect(page.locator("#preview li").first).to_contain_text(TICKETS[0]["state"])
    page.get_by_label("Name", exact=True).fill("money")
    page.get_by_label("Question", exact=True).fill("Is it about money?")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#preview .answer.ready")).to_have_count(12)
    assert_fits_and_is_labelled(page)
    tab_to(page, "Next: teach it")

    expect(page.locator(".option .tag")).to_be_visible()
    assert_fits_and_is_labelled(page)
    accepted = press_for_next_row(page, "Enter")
    tab_to(page, "Next: check it")

    page.get_by_label("1 in 20").focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    announced = int(re.search(r"read about (\d+)", page.locator(".plan:has(:checked)").inner_text())[1])
    assert_fits_and_is_labelled(page)
    page.keyboard.press("Enter")
    expect(page.locator("#reader")).to_be_focused()
    expect(page.locator(".option .tag, .option[aria-pressed=true]")).to_have_count(0)
    read = [press_for_next_row(page, "y" if TRUTH[text_on(page)]["money"] else "n") for _ in range(announced)]
    tab_to(page, "See the result")
    expect(page.locator(".verdict")).to_contain_text(re.compile(r"About \d+% of the file can be accepted"))
    expect(page.locator(".verdict")).to_contain_text("at most 20% of those answers are wrong")
    assert_fits_and_is_labelled(page)

    tab_to(page, "Next: finish")
    tab_to(page, "Write the file")
    expect(page.locator("#written")).to_contain_text("Your file is ready")
    assert_fits_and_is_labelled(page)
    with page.expect_download() as download:
        tab_to(page, "Download")
    download.value.save_as(tmp_path / "downloaded.csv")
    rows = read_csv(tmp_path / "downloaded.csv")
    assert [row["message"] for row in rows] == [row["state"] for row in TICKETS[:300]]
    assert {row["message"] for row in rows if row["answered_by"] == "person"} == {accepted, *read}
    assert all(row["money"] == str(TRUTH[row["message"]]["money"]).lower() for row in rows)
    assert sum(row["money_accepted"] == "true" for row in rows) > 200


def test_several_questions_a_search_skip_and_undo(page, review, tmp_path):
    desks = {"type": "choice", "criteria": [*(f"desk {number}" for number in range(20)), "Café"]}
    session = review(write_tickets(tmp_path / "inbox.csv", TICKETS[:5]), {"team": TEAM, "desk": desks}, "teach")
    expect(page.locator(".option .tag")).to_have_count(2)
    skipped = press_for_next_row(page, "s")
    press_for_next_row(page, "u")
    assert text_on(page) == skipped
    expect(page.locator(".option .tag")).to_have_count(2)
    press_for_next_row(page, "2", "/", *"cafe", "Enter", "Enter")
    page.get_by_role("link", name="Finish").click()
    page.locator("#write").click()

    expect(page.locator("#written")).to_contain_text("1 answered by you")
    worked_off = press_for_next_row(page, "3", "Enter")
    page.get_by_role("button", name="Update the file").click()
    expect(page.locator("#written")).to_contain_text("2 answered by you")
    rows = {row["message"]: (row["team"], row["desk"], row["answered_by"]) for row in read_csv(session.output)}
    assert rows[skipped] == ("technical", "Café", "person")
    assert rows[worked_off] == ("shipping", "desk 0", "person")


def test_a_reload_and_a_second_tab_lose_nothing(page, review, inbox):
    review(inbox, {"money": MONEY})
    question = page.get_by_label("Question", exact=True)
    question.fill("Is it about cash?")
    page.reload()
    expect(question).to_have_value("Is it about cash?")
    page.locator("#next").click()
    press_for_next_row(page, "y")
    page.reload()
    expect(page.locator("#answered")).to_have_text("1")

    other = page.context.new_page()
    other.goto(page.url)
    press_for_next_row(other, "n")
    expect(page.locator("#answered")).to_have_text("2")
    other.get_by_role("link", name="Ask").click()
    other.get_by_label("Question", exact=True).fill("Is it about a refund?")
    other.locator("#try").click()
    expect(page.locator("legend")).to_have_text("Is it about a refund?")
    page.get_by_role("button", name="No, ask me again").click()
    expect(page.locator("#answered")).to_have_text("0")
    press_for_next_row(page, "y")
    expect(page.locator("#reader")).to_contain_text("Before the question changed, you answered")


def test_a_held_key_and_a_double_click_answer_one_row_each(page, review, inbox):
    review(inbox, {"money": MONEY}, "teach")
    expect(page.locator("#reader")).to_be_focused()
    page.keyboard.down("y")
    expect(page.locator("#answered")).to_have_text("1")
    page.keyboard.down("y")
    page.keyboard.up("y")
    press_for_next_row(page, "s")
    expect(page.locator("#answered")).to_have_text("1")
    page.locator(".option").first.click()
    expect(page.locator("#answered")).to_have_text("2")
    page.locator(".option").first.dispatch_event("click", {"detail": 2})
    press_for_next_row(page, "s")
    expect(page.locator("#answered")).to_have_text("2")


def test_text_stays_text_and_keeps_its_direction_in_light_and_dark(page, review, tmp_path):
    path = write_tickets(tmp_path / "<i>.csv", [{"state": f"{ARABIC}\n{MARKUP}"}])
    review(path, {MARKUP: {"type": "choice", "instructions": MARKUP, "criteria": {MARKUP: MARKUP, ARABIC: None}}})
    expect(page.locator("#preview .answer.ready")).to_contain_text(MARKUP)
    expect(page.locator("body img, body b, body i")).to_have_count(0)
    page.locator("#next").click()
    expect(page.locator("#text")).to_contain_text(MARKUP)
    expect(page.locator("body img, body b, body i")).to_have_count(0)
    first_letter_is_on_the_right = """element => {
      const letter = new Range(), text = [...element.childNodes].find((node) => node.nodeType === Node.TEXT_NODE);
      letter.setStart(text, 0);
      letter.setEnd(text, 1);
      return element.getBoundingClientRect().right - letter.getBoundingClientRect().right < 2;
    }"""
    assert page.locator("#text .user-text").evaluate(first_letter_is_on_the_right)
    backgrounds = set()
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(backgrounds) == 2


def test_each_mistake_says_what_to_do(page, review, inbox):
    review(inbox, QUESTIONS)
    page.get_by_label("Options").fill("")
    page.locator("#next").click()
    expect(page.get_by_label("Options")).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("Options")).to_be_focused()
    page.get_by_label("message").click()
    expect(page.locator(".alerts")).to_contain_text("Choose at least one")
    expect(page.get_by_label("message")).to_be_checked()
    page.goto(page.url.partition("#")[0])
    expect(page.locator(".alerts")).to_contain_text("Open the whole address")
    expect(page.locator("#preview")).to_have_count(0)


@contextmanager
def review_command(*arguments):
    """Gives the page's address. The process is killed, with no chance to tidy up."""
    command = [sys.executable, "-m", "sayso", "review", *map(str, arguments), "--no-browser", "--device", "cpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.strip() for line in process.stdout if "#key=" in line)
        finally:
            process.kill()


def test_the_command_carries_on_after_it_is_killed(page, inbox, words_fit, tmp_path):
    arguments = inbox, "--fitted", words_fit, "-o", tmp_path / "out.csv"
    with review_command(*arguments) as url:
        page.goto(f"{url}&step=teach")
        expect(page.locator(".option .tag")).to_have_count(3)
        answered = press_for_next_row(page, "3", "Enter")
    expect(page.locator(".alerts")).to_contain_text("Run the same command again")
    with review_command(*arguments) as url:
        page.goto(f"{url}&step=finish")
        page.locator("#write").click()
        expect(page.locator("#written")).to_contain_text("Your file is ready")
    rows = read_csv(tmp_path / "out.csv")
    assert [(row["message"], row["team"]) for row in rows if row["answered_by"] == "person"] == [(answered, TEAMS[2])]
