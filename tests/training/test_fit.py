"""Fitting: what is chosen, what is kept, and labels as people give them."""

import json
import random
import re
import shutil

import numpy as np
import pytest

from sayso import InvalidRequestError, Noul, SystemOneClient, evaluate, fit
from sayso.core.states import State
from sayso.models.encoders.specs import EmbedderFeatures, PinnedModel
from sayso.models.fitted.folder import read_folder
from sayso.models.fitted.heads import Ensemble, LinearPredictor
from sayso.models.local.pytorch.embedder import Embedder
from sayso.models.local.pytorch.hidden import HiddenStates
from sayso.training import search
from sayso.training.dataset import Dataset, DistinctRow
from sayso.training.selection import Member, ModelSelection, Price
from sayso.training.sources import SMALL_EMBEDDER, Source
from sayso.training.stacking import OutOfFold
from tests.support.keywords import TICKET_KEYWORDS, Keywords
from tests.support.tickets import MONEY, MOOD, QUESTIONS, TEAM, tickets

MONEY_WORDS = """cash salary wages debt loan tax fee coin dollar euro budget profit credit income bank wallet rent
pension savings interest cheque currency fund revenue expense deposit"""
OTHER_WORDS = """otter violin glacier tulip comet sparrow canyon poem granite meadow thunder willow lagoon beetle opera
ladder pepper harbour falcon desert pillow candle jungle marble whale fog"""
EMBEDDER = {"features": ["embedder"], "embedder": SMALL_EMBEDDER}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tickets.fit"


def answers(folder, *states):
    with SystemOneClient(fitted=folder) as client:
        return [response.answers for response in client.system_one_many(states)]


def test_the_cheapest_good_candidate_wins_and_costly_ones_are_spared(folder, tiny):
    result = fit(tickets(200), {"team": TEAM}, folder, model=tiny, embedder=SMALL_EMBEDDER)
    assert [(each.name, each.chosen) for each in result.questions["team"].candidates] == [("words", True)]
    measured = evaluate(tickets(50, seed=1), fitted=folder).overall
    assert measured.accuracy == 1
    assert measured.calibration_error < 0.05


def test_the_language_model_is_dropped_on_a_sample_once_a_cheaper_source_matches_it(folder):
    rows, noise, model = tickets(400), random.Random(0), Keywords({"true": ["charged", "refund"]})
    for row in rows:
        row["labels"]["money"] ^= noise.random() < 0.1
    result = fit(rows, {"money": MONEY}, folder, model=model, features=["words", "readout"], report=False)
    question = result.questions["money"]
    assert (question.chosen, question.comparison.rows) == ("words", len(model.asked))
    assert [each.dropped and each.rows < 100 for each in question.candidates if each.name == "readout"] == [True]


def tickets_and_riddles(count, seed):
    """One row in six is a number that no other row has, and only the language model knows that the 7s are money."""
    draw = random.Random(seed)
    numbers = [f"{digit}{draw.randrange(10**8, 10**9)}" for digit in draw.choices("17", k=count // 6)]
    riddles = [{"state": f"code {number}", "labels": {"money": number[0] == "7"}} for number in numbers]
    return [*tickets(count - len(riddles), seed=seed), *riddles]


@pytest.mark.parametrize(
    ("rows", "max_error"),
    [(600, None), *(pytest.param(*each, marks=pytest.mark.slow) for each in [(900, 0.05), (2400, None)])],
)
def test_the_language_model_is_asked_only_where_the_head_is_unsure(folder, rows, max_error):
    model = Keywords({"true": ["code 7", *TICKET_KEYWORDS["true"]], "false": ["code 1", *TICKET_KEYWORDS["false"]]})
    options = {"model": model, "features": ["words", "readout"], "embedder": SMALL_EMBEDDER, "report": False}
    result = fit(tickets_and_riddles(rows, 0), {"money": MONEY}, folder, max_error=max_error, **options)
    assert result.questions["money"].chosen == "words, then readout if unsure"
    assert len(model.asked) < rows / 3
    assert all(each.threshold for each in result.questions["money"].certificates)
    model.asked.clear()
    assert evaluate(tickets_and_riddles(120, 1), fitted=folder, model=model).overall.accuracy > 0.98
    assert 15 <= len(model.asked) < 40


@pytest.mark.parametrize(("knows", "expected"), [(["code 7"], ["hidden", "tuned"]), ([], ["tuned", "hidden"])])
def test_hidden_states_go_first_if_the_language_model_is_far_ahead(folder, tiny, monkeypatch, knows, expected):
    order = []
    advance = search.Search._advance_encoder
    monkeypatch.setattr(search.Search, "_advance_tuned", lambda *_: order.append("tuned"))
    monkeypatch.setattr(
        search.Search,
        "_advance_encoder",
        lambda self, source, rows: advance(self, source, rows) if source.is_cheap else order.append("hidden"),
    )
    rows = [row for row in tickets_and_riddles(720, 0) if row["state"].startswith("code")]
    model, features = (
        Keywords({"true": knows, "false": ["code 1"] if knows else []}),
        ["words", "tuned", "readout", "hidden"],
    )
    fit(rows, {"money": MONEY}, folder, model=model, hidden_model=tiny, features=features, report=False)
    assert order == expected


def test_a_source_that_has_read_only_a_sample_does_not_displace_one_that_has_read_every_row():
    rows = [DistinctRow("", State(""), "", {"q": str(n % 2 == 0).lower()}, False) for n in range(1000)]
    selection = ModelSelection("q", Dataset(rows, {"q": Noul()}, {"q": 0}))

    def member(name, rows, price):
        noise = np.random.default_rng(rows).normal(size=(rows, 2))
        head = LinearPredictor(input=embedder_spec(name), columns=np.arange(1), weights=np.ones((1, 2)))
        logits = 2 * np.eye(2)[selection.outcomes[:rows]] + noise
        return Member(name, [OutOfFold(logits, Ensemble(members=(head,), bias=np.zeros(2)))], rows, price)

    selection.members = {"sampled": member("sampled", 30, Price(0.01)), "whole": member("whole", 1000, Price(0.02))}
    assert "whole" in selection.leader().names


def embedder_spec(name):
    return EmbedderFeatures(model=PinnedModel(name=name, revision=None, digest=""))


def test_probabilities_are_calibrated_on_noisy_labels(folder):
    rows, noise = tickets(900), random.Random(0)
    for row in rows:
        row["labels"]["money"] ^= noise.random() < 0.2
    fit(rows[:600], {"money": MONEY}, folder, features=["words"])
    predictions = evaluate(rows[600:], fitted=folder).predictions
    assert np.mean([each.confidence for each in predictions]) == pytest.approx(0.8, abs=0.05)


def test_a_costly_pass_runs_only_where_a_cheap_head_is_unsure(folder, monkeypatch):
    """Some rows are one word each, which only an embedder can place."""
    noise, words = random.Random(0), {True: MONEY_WORDS.split(), False: OTHER_WORDS.split()}
    rows = tickets(300) + [{"state": word, "labels": {"money": label}} for label in words for word in words[label]]
    for row in rows[:300]:
        row["labels"]["money"] ^= noise.random() < 0.03
    result = fit(rows, {"money": MONEY}, folder, features=["words", "embedder"], embedder=SMALL_EMBEDDER)
    assert result.questions["money"].chosen == "words, then all-MiniLM-L6-v2 if unsure"
    embedded, compute = [], Embedder.compute
    monkeypatch.setattr(Embedder, "compute", lambda self, texts: embedded.extend(texts) or compute(self, texts))
    unseen = [*tickets(40, seed=1), {"state": "mortgage", "labels": {"money": True}}]
    assert evaluate(unseen, fitted=folder).overall.accuracy == 1
    assert 1 <= len(embedded) < 25


def test_a_score_falls_away_on_both_sides_and_covers_a_level_with_no_rows(folder):
    levels = MOOD | {"criteria": ["Calm", "Uneasy", "Annoyed", "Angry", "Furious"]}
    rows = [row | {"labels": {"mood": 2 * row["labels"]["mood"]}} for row in tickets(60)]
    fit(rows, {"mood": levels}, folder, features=["words"])
    calm, annoyed, furious = (each["mood"] for each in answers(folder, *(row["state"] for row in by_mood(rows))))
    assert calm.score < 1 < annoyed.score < 3 < furious.score
    assert calm.probabilities[1] > calm.probabilities[3] > calm.probabilities[4]


def by_mood(rows):
    return [next(row for row in rows if row["labels"]["mood"] == level) for level in (0, 2, 4)]


def test_an_interrupted_fit_resumes(folder, tiny, monkeypatch):
    kept = []
    computed, compute = [], HiddenStates.compute
    monkeypatch.setattr(HiddenStates, "compute", lambda self, texts: computed.extend(texts) or compute(self, texts))

    def interrupt(stage, done, total):
        if 0 < done < total:
            kept.append(done)
            raise KeyboardInterrupt

    arguments, options = (tickets(40), {"money": MONEY}, folder), {"model": tiny, "features": ["hidden"]}
    with pytest.raises(KeyboardInterrupt):
        fit(*arguments, on_progress=interrupt, **options)
    assert 0 < kept[0] < 40
    assert not folder.exists()
    before = len(computed)
    fit(*arguments, **options)
    assert (len(computed) - before, len(set(computed))) == (40 - kept[0], 40)


def test_a_spent_budget_still_gives_a_fit_and_says_what_was_left(folder, tiny):
    result = fit(tickets(120), {"team": TEAM}, folder, model=tiny, budget=1e-3)
    assert result.questions["team"].chosen == "words"
    assert "readout was not tried, for lack of time." in result.notes


def test_the_order_of_the_rows_changes_nothing(tmp_path):
    rows = tickets(40)
    fit(rows, {"team": TEAM}, tmp_path / "a", features=["words"])
    fit(rows[::-1], {"team": TEAM}, tmp_path / "b", features=["words"])
    assert read_folder(tmp_path / "a").digest == read_folder(tmp_path / "b").digest


def test_labels_as_people_type_them(folder):
    rows = tickets(45)
    for number, row in enumerate(rows):
        labels = row["labels"]
        labels["money"] = [("no", "yes"), ("FALSE", "TRUE"), (0, 1)][number % 3][labels["money"]]
        labels["team"] = [labels["team"].upper(), f" {labels['team']} ", "", None, float("nan")][number % 5]
        del labels["mood"]
    result = fit(rows, QUESTIONS, folder, features=["words"])
    assert {key: each.training_rows for key, each in result.questions.items()} == {"team": 18, "money": 45}
    assert any(note.startswith("'mood' has 0 labelled rows") for note in result.notes)


def test_duplicates_never_straddle_a_split(folder):
    """The labels are noise, so only a copy in another fold could make them predictable."""
    noise = random.Random(0)
    rows = [row | {"labels": {"money": noise.random() < 0.5}} for row in tickets(80)]
    copies = [row | {"state": change(row["state"])} for row in rows for change in (str, str.upper, "  {} ".format)]
    result = fit(copies, {"money": MONEY}, folder, features=["words"])
    assert result.rows == 80
    assert result.questions["money"].candidates[0].accuracy < 0.7


def test_copies_that_disagree_are_pointed_out(folder):
    rows = tickets(20)
    result = fit(
        [*rows, rows[2] | {"labels": {"money": not rows[2]["labels"]["money"]}}],
        {"money": MONEY},
        folder,
        features=["words"],
    )
    assert result.questions["money"].training_rows == 19
    assert "different labels: row 3." in result.notes[1]


def test_a_few_odd_rows_do_not_make_a_head_on_words_accept_text_on_any_subject(folder):
    odd = ["Good morning", "Is anyone there?", "Lovely weather today", "My aunt keeps bees"]
    rows = tickets(110) + [{"state": state, "labels": {"money": False}} for state in odd]
    fit(rows, {"money": MONEY}, folder, features=["words"], embedder=SMALL_EMBEDDER, max_error=0.2, report=False)
    strange = ["Who won the football last night?", "The soup needs more salt", "Rome was not built in a day"]
    found = answers(folder, tickets(1, seed=1)[0]["state"], *strange)
    assert [each["money"].accepted for each in found] == [True, False, False, False]


def test_an_option_with_no_examples_and_a_catch_all_with_two(folder):
    team = TEAM | {"criteria": TEAM["criteria"] | {"careers": "Job applications and interviews", "other": None}}
    others = [{"state": state, "labels": {"team": "other"}} for state in ("Happy new year", "Tell me a joke")]
    result = fit(tickets(60) + others, {"team": team}, folder, **EMBEDDER)
    assert "no examples of ['careers']" in result.notes[0]
    expected = {
        "I would like to apply for the job you advertised": "careers",
        "Who won the football last night?": "other",
        "You billed my card two times": "billing",
        "My package has not been delivered": "shipping",
    }
    assert [each["team"].choice for each in answers(folder, *expected)] == list(expected.values())


RISK = {"type": "choice", "criteria": {"none": "None of the risks apply", "low": None, "high": None}}
COMMANDS = {"none": "ls -l {}", "low": "touch {}", "high": "rm -rf {}"}


@pytest.mark.parametrize(("catch_all", "expected"), [(None, None), ({"risk": "high"}, "high")])
def test_a_harmless_level_collects_no_unfamiliar_text(folder, catch_all, expected):
    rows = [
        {"state": text.format(f"f{n}"), "labels": {"risk": risk}} for risk, text in COMMANDS.items() for n in range(9)
    ]
    result = fit(rows, {"risk": RISK}, folder, catch_all=catch_all, **EMBEDDER)
    assert result.questions["risk"].catch_all == expected
    (answer,) = answers(folder, "Who painted the ceiling of that chapel?")
    assert answer["risk"].probabilities["none"] < 0.9
    assert not expected or answer["risk"].probabilities[expected] > 0.99


def test_a_catch_all_is_named_and_can_be_turned_off(sayso, tmp_path):
    questions = {"team": TEAM | {"criteria": TEAM["criteria"] | {"other": None}}}
    rows = [row | {"questions": questions} for row in tickets(30)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    command = ("fit", "rows.jsonl", "-o", "out", "--features", "words", "--embedder", SMALL_EMBEDDER, "--json")
    guarded, plain = (json.loads(sayso(*command, *flags)[1]) for flags in [(), ("--catch-all", "team=")])
    assert [each["questions"]["team"]["catch_all"] for each in (guarded, plain)] == ["other", None]
    assert any("answers 'other' to text that is unlike" in note for note in guarded["notes"])
    assert "Did you mean 'other'" in sayso(*command, "--catch-all", "team=othr")[2]


def test_the_time_of_the_chosen_head_includes_its_guard(folder, monkeypatch):
    monkeypatch.setattr(Source, "seconds_a_row", property(lambda source: 0.001 if source.title == "words" else 0.004))
    result = fit(tickets(30), {"team": TEAM}, folder, features=["words"], embedder=SMALL_EMBEDDER, max_error=0.3)
    assert [each.milliseconds for each in result.questions["team"].candidates] == [pytest.approx(5)]


def test_a_spent_budget_gives_the_rows_really_used_and_a_budget_to_try(folder, monkeypatch):
    monkeypatch.setattr(search, "_FIRST_ROUND_ROWS", 100)
    short = fit(tickets(300), {"team": TEAM}, folder, features=["words"], budget=1e-3)
    assert (short.rows, short.notes[-2]) == (100, "Only 100 of the 300 rows were used.")
    minutes = int(re.search(r"--budget (\d+)m", short.notes[-1])[1])
    assert fit(tickets(300), {"team": TEAM}, folder, features=["words"], budget=60 * minutes).rows == 300


def test_too_few_rows_certify_nothing(folder):
    result = fit(tickets(50), {"team": TEAM}, folder, max_error=0.05, **EMBEDDER)
    (certificate,) = result.questions["team"].certificates
    assert (certificate.threshold, certificate.more_rows_needed) == (None, 39)
    assert "at least 69 rows" in certificate.summary
    assert [("39 labelled rows" in step.advice, step.max_error) for step in result.next_steps] == [(True, {"*": 0.05})]
    assert answers(folder, tickets(1)[0]["state"])[0]["team"].accepted is False


def test_hard_rows_train_but_never_certify(folder):
    rows = [row | {"hard": "yes" if number >= 30 else ""} for number, row in enumerate(tickets(150))]
    question = fit(rows, {"team": TEAM}, folder, max_error=0.05, **EMBEDDER).questions["team"]
    assert (question.training_rows, question.held_rows, question.certificates[0].threshold) == (150, 0, None)


def test_a_bound_on_one_answer_accepts_only_that_answer(folder):
    fit(tickets(130), {"team": TEAM}, folder, max_error={"billing": 0.3}, **EMBEDDER)
    found = answers(folder, *(row["state"] for row in tickets(12, seed=1)))
    assert {(each["team"].choice, each["team"].accepted) for each in found} == {
        ("billing", True),
        ("technical", False),
        ("shipping", False),
    }


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([*tickets(9), {"state": "x", "labels": {"team": "biling"}}], {}, "row 10: labels.team: 'biling'.*'billing'"),
        (tickets(3), {}, "nothing to fit: 'team' has 3 labelled rows"),
        ([row | {"labels": {"team": "billing"}} for row in tickets(9)], {}, "'billing' on every row"),
        ([*tickets(3), {"state": "word " * 99, "labels": {"team": "billing"}}], {"max_prompt_tokens": 50}, "row 4: "),
        (tickets(9), {"model_labelled": tickets(9, seed=1)}, "model_labelled: only a tuned encoder"),
        (tickets(9), {"budget": 0}, "budget: got 0"),
        (tickets(9), {"features": ["embeder"]}, "features: got 'embeder'. Did you mean 'embedder'"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(folder, rows, options, message):
    with pytest.raises(InvalidRequestError, match=message):
        fit(rows, {"team": TEAM}, folder, **({"features": ["words"]} | options))
    assert not folder.exists()


def test_the_command_prints_the_comparison_and_reports_text_as_text(sayso, tmp_path):
    key = "<img src=x>[bold]"
    rows = [row | {"labels": {key: row["labels"]["team"]}} for row in tickets(30)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "q.json").write_text(json.dumps({key: TEAM}))
    command = ("fit", "rows.jsonl", "-q", "q.json", "-o", "out", "--features", "words", "--budget", "1m")
    status, out, _ = sayso(*command)
    assert (status, out.startswith(f"{key}: It is right on"), "chosen" in out) == (0, True, True)
    assert out.index("Next: ") < out.index("Brier") < out.index("Recall: ")
    report = (tmp_path / "out" / "report.html").read_text()
    assert "&lt;img src=x&gt;" in report
    assert report.index("It is right on") < report.index("<table")
    assert not any(row["state"] in report for row in rows)
    assert json.loads(sayso(*command, "--json")[1])["questions"][key]["chosen"] == "words"
    for flag, value in [("--max-error", "five"), ("--budget", "soon")]:
        status, _, error = sayso(*command, flag, value)
        assert (status, f"{flag}: got '{value}'" in error) == (2, True)


def test_a_folder_is_no_more_widely_readable_than_its_rows(tmp_path):
    (source := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tickets(30)))
    source.chmod(0o600)
    fit(source, QUESTIONS, tmp_path / "private.fit", features=["words"])
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "private.fit").iterdir()} == {0o600}


def test_a_fit_with_no_report_leaves_none_of_an_earlier_fit(words_fit, tmp_path):
    folder = shutil.copytree(words_fit, tmp_path / "again.fit")
    assert (folder / "report.html").exists()
    fit(tickets(12), {"money": QUESTIONS["money"]}, folder, features=["words"], report=False)
    assert ((folder / "fit.json").exists(), (folder / "report.html").exists()) == (True, False)
