"""What the reports say, and in Chromium, that all of it can be seen."""

import pytest
from playwright.sync_api import expect

from sayso import evaluate, fit, write_report
from sayso.evaluation import direction
from tests.support.browser import CHROMIUM, browser, watched_page  # noqa: F401
from tests.support.keywords import Keywords
from tests.support.reports import Report

OPTIONS = [f"a_name_that_is_too_long_for_one_line_of_a_phone_{number:02}" for number in range(14)]
QUESTIONS = {
    "intent": {"type": "choice", "instructions": "Which intent?", "criteria": OPTIONS},
    "urgent": {"type": "noul", "instructions": "Is it urgent?"},
}
KEYWORDS = {name: [name] for name in OPTIONS} | {"true": ["now"], "false": ["later", "whenever"]}
ARABIC = "iPhone لا يعمل بعد التحديث"
LONG = "A long story. " * 100 + "The end."


def row(state, **labels):
    return {"state": state, "labels": labels}


def own_question(instructions):
    return {"questions": {"own": {"type": "choice", "instructions": instructions, "criteria": {"A": "Red", "B": None}}}}


ROWS = [
    # Each option is found twice, and once taken for the one before it. Only the last is taken for the first.
    *(row(f"{name} {copy}", intent=name) for name in OPTIONS for copy in "ab"),
    *(row(OPTIONS[number - 1], intent=name) for number, name in enumerate(OPTIONS)),
    row(f"{OPTIONS[0]} again", intent=OPTIONS[1]),
    # Their probabilities of yes are 0.92, 0.34, 0.34 and 0.08.
    *[row("now", urgent=True), row("now later whenever", urgent=True)],
    *[row("now later whenever!", urgent=False), row("later", urgent=False)],
    row(ARABIC, own="B") | own_question("Which phone?"),
    row(LONG, own="B") | own_question("Which story?"),
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("reports")


@pytest.fixture(scope="module")
def evaluation(folder):
    return evaluate(ROWS, QUESTIONS, model=Keywords(KEYWORDS), store=folder / "store")


@pytest.fixture(scope="module")
def report(evaluation, folder):
    write_report(evaluation, folder / "eval.html")
    return Report(folder / "eval.html")


def test_the_first_table_has_each_questions_wording_weakest_first(report):
    assert report.find("(//table)[1]/@class") == ["summary stacks"]
    urgent, intent, own = report.table("summary")
    assert urgent == ["urgent Is it urgent?", "0.750", "0.500 always yes", "0.577"]
    assert intent[:3] == ["intent Which intent?", f"{28 / 43:.3f}", f"{4 / 43:.3f} always {OPTIONS[1]}"]
    assert own == ["own 2 different questions, such as: Which phone?", "0.000", "1.000 always B", "one label only"]


def test_each_cut_has_the_yeses_found_and_the_false_alarms(report, evaluation):
    cuts = {cut: counts for cut, *counts in report.table("cuts")}
    assert (cuts["0.3"], cuts["0.5"]) == (["2 (100%)", "1 (50%)"], ["1 (50%)", "0 (0%)"])
    assert (evaluation.questions["intent"].cuts, evaluation.overall.cuts) == (None, None)


def test_every_mistake_is_among_the_confusions_and_every_option_has_its_totals(report):
    *confusions, own = report.table("confusions")
    assert (confusions[0], own) == ([OPTIONS[1], OPTIONS[0], "2"], ["B", "A", "2"])
    assert sum(int(rows) for *_, rows in confusions) == 15
    totals = {name: counts for name, *counts in report.table("totals")}
    assert (list(totals)[:2], totals.keys()) == (OPTIONS[:2], {*OPTIONS, "A", "B"})
    assert [totals[name] for name in (*OPTIONS[:2], "A")] == [["3", "2", "2"], ["4", "2", "1"], ["0", "0", "2"]]


def test_a_mistake_has_its_whole_text_and_its_own_question(report):
    arabic, long = report.texts("(//ol)[last()]/li")
    assert arabic.endswith(f"{ARABIC} Which phone? A: Red B")
    assert long.endswith(f"{LONG} Which story? A: Red B")


def test_every_figure_is_explained(report):
    assert {name for name, _ in report.table("figures")} < {*report.texts("//dt")}
    assert report.broken_links() == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [(ARABIC, "rtl"), ("user: שלום", "rtl"), ("مرحبا is how they say hello", "ltr"), ("12 ...", "ltr"), ("", "ltr")],
)
def test_a_text_has_the_direction_of_its_words_and_not_of_the_first(text, expected):
    assert direction.of(text) == expected


def test_the_quotations_in_a_note_are_told_from_its_apostrophes():
    note = """The fit's answers: 3 are 'شحن', 2 are "it's", and the rest aren't."""
    assert direction.split_at_quotations(note)[1::2] == ["'شحن'", '"it\'s"']


_CUT_OFF = """() => [...document.body.querySelectorAll("*")]
  .filter((each) => each.checkVisibility())
  .filter((each) => each.getBoundingClientRect().right > innerWidth + 1 ||
    (each.clientWidth && each.scrollWidth > each.clientWidth + 1))
  .map((each) => each.outerHTML.slice(0, 100))"""
_LEFT_EDGES = """(line) => [0, line.textContent.length - 1].map((index) => {
  const letter = new Range();
  letter.setStart(line.firstChild, index);
  letter.setEnd(line.firstChild, index + 1);
  return letter.getBoundingClientRect().left;
})"""


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="needs chromium")
class TestInChromium:
    @pytest.fixture
    def page(self, browser):  # noqa: F811
        with watched_page(browser) as page:
            yield page

    def test_nothing_is_cut_off_on_a_phone_or_on_paper(self, page, report, evaluation, folder):
        write_report([evaluation] * 5, folder / "runs.html")
        rows = [each for each in ROWS if "questions" not in each]
        fit(rows, QUESTIONS, folder / "out.fit", features=["words"], max_error=0.05)
        for name in ("eval.html", "runs.html", "out.fit/report.html"):
            page.goto((folder / name).as_uri())
            page.emulate_media(media="print")
            page.set_viewport_size({"width": 680, "height": 900})
            expect(page.locator(".totals tr").last).to_be_visible()
            assert page.evaluate(_CUT_OFF) == []
            page.emulate_media(media="screen")
            page.set_viewport_size({"width": 320, "height": 640})
            page.locator("details").evaluate_all("all => all.forEach(each => each.open = true)")
            assert page.evaluate(_CUT_OFF) == []

    def test_a_text_is_in_its_own_order_and_whole_on_request(self, page, report, folder):
        page.goto((folder / "eval.html").as_uri())
        page.get_by_text("Mistakes and charts").last.click()
        first_letter, last_letter = page.get_by_text(ARABIC).evaluate(_LEFT_EDGES)
        assert first_letter > last_letter
        expect(page.get_by_text("The end.")).to_be_hidden()
        page.get_by_text("The whole text").click()
        expect(page.get_by_text("The end.")).to_be_visible()
        expect(page.locator(".long > .text")).to_be_hidden()
