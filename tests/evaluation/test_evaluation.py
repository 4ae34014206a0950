import errno
import json
from pathlib import Path

import pytest

from sayso import Choice, InvalidRequestError, Noul, Score, evaluate, write_report
from sayso.core.questions import outcomes
from sayso.evaluation.metrics import measure
from sayso.evaluation.results import Prediction
from tests.support.models import save_tiny_model
from tests.support.reports import Report
from tests.support.samples import ANGER, QUESTIONS, TEAM, URGENT
from tests.support.tickets import tickets

ROWS = [
    {"state": f"Ticket {n}", "labels": {"team": ["billing", "technical"][n % 2], "anger": n % 3, "urgent": n % 4 == 0}}
    for n in range(40)
]


def predictions(question, *cases, key="q"):
    return [
        Prediction(f"row {row}", "", key, question, label, dict(zip(outcomes(question), shares, strict=True)))
        for row, (label, shares) in enumerate(cases)
    ]


def test_noul_metrics_by_hand():
    cases = [("true", 0.95), ("true", 0.35), ("false", 0.65), ("false", 0.05), ("false", 0.05)]
    metrics = measure(predictions(Noul(), *((label, [yes, 1 - yes]) for label, yes in cases)), seconds=2, tokens=50)
    assert metrics.model_dump(exclude={"cuts"}) == {
        "answers": 5,
        "accuracy": 0.6,
        "accuracy_interval": pytest.approx((0.2307, 0.8824), abs=1e-4),
        "majority_baseline": 0.6,
        "skill": pytest.approx((1 * 2 - 1 * 1) / 6),
        "macro_f1": pytest.approx((1 / 2 + 2 / 3) / 2),
        "calibration_error": pytest.approx((3 * 0.05 + 2 * 0.65) / 5),
        "brier": pytest.approx((3 * 0.05**2 + 2 * 0.65**2) / 5),
        "f1": 0.5,
        "auc": pytest.approx(5 / 6),
        "rank_correlation": None,
        "accepted_share": None,
        "accepted_error": None,
        "constant_answer": None,
        "answers_per_second": 2.5,
        "tokens_per_answer": 10,
    }
    cuts = {each.cut: (each.yeses_found, each.false_alarms) for each in metrics.cuts}
    assert [cuts[cut] for cut in (0.05, 0.3, 0.5, 0.7, 0.95, 0.99)] == [(2, 3), (2, 1), (1, 1), (1, 0), (1, 0), (0, 0)]
    assert {(each.yeses, each.noes) for each in metrics.cuts} == {(2, 3)}


def test_a_score_can_rank_well_and_still_give_one_answer():
    cases = [("0", [0.9, 0.1, 0]), ("1", [0.6, 0.3, 0.1]), ("2", [0.5, 0.1, 0.4])]
    metrics = measure(predictions(Score(criteria=["a", "b", "c"]), *cases), 1, 1)
    assert (metrics.rank_correlation, metrics.constant_answer, metrics.auc) == (pytest.approx(1), "0", None)
    assert metrics.brier == pytest.approx((0.02 + 0.86 + 0.62) / 2 / 3)


def test_skill_sees_what_accuracy_hides():
    never_yes = predictions(Noul(), *[("false", [0.1, 0.9])] * 19, ("true", [0.4, 0.6]))
    assert (measure(never_yes, 1, 1).accuracy, measure(never_yes, 1, 1).skill) == (0.95, 0)
    assert measure(never_yes[:19], 1, 1).skill is None
    # Telling a choice's answers from a noul's is no skill.
    always_a = predictions(Choice(criteria={"a": None, "b": None}), *[("a", [1, 0])] * 19, ("b", [1, 0]), key="c")
    assert measure(never_yes + always_a, 1, 1).skill == 0
    ranked = predictions(Score(criteria=["a", "b"]), *[("0", [0.9, 0.1]), ("1", [0.6, 0.4])] * 30, key="s")
    assert measure(never_yes + ranked, 1, 1).skill == pytest.approx(0.75)


def test_the_overall_interval_counts_rows_and_not_answers():
    cases = [("a", [1, 0]), ("b", [1, 0])] * 5
    each = [predictions(Choice(criteria={"a": None, "b": None}), *cases, key=key) for key in "xyz"]
    overall = measure([prediction for group in each for prediction in group], 1, 1)
    assert (overall.answers, overall.accuracy_interval) == (30, pytest.approx((0.2366, 0.7634), abs=1e-4))


def test_it_scores_the_answers_that_the_client_gives(tiny, client):
    evaluation = evaluate(ROWS, QUESTIONS, model=tiny, limit=30)
    responses = list(client.system_one_many([row["state"] for row in ROWS[:30]], QUESTIONS))
    right = [each.answers["team"].choice == row["labels"]["team"] for each, row in zip(responses, ROWS, strict=False)]
    assert evaluation.questions["team"].accuracy == pytest.approx(sum(right) / 30)
    yes = [each.probabilities["true"] for each in evaluation.predictions if each.question_id == "urgent"]
    assert yes == pytest.approx([each.answers["urgent"].noul for each in responses], abs=1e-4)
    assert (evaluation.rows, evaluation.overall.answers) == (30, 90)


def test_an_interrupted_run_resumes(tiny):
    def interrupt(done, total):
        if done >= 5:
            raise KeyboardInterrupt(done)

    with pytest.raises(KeyboardInterrupt) as stopped:
        evaluate(ROWS, QUESTIONS, model=tiny, on_progress=interrupt)
    (done,) = stopped.value.args
    assert done < 40
    seen = []
    resumed = evaluate(ROWS, QUESTIONS, model=tiny, on_progress=lambda *progress: seen.append(progress))
    assert (resumed.resumed_rows, seen[0], seen[-1]) == (done, (done, 40), (40, 40))
    fresh = evaluate(ROWS, QUESTIONS, model=tiny, fresh=True)
    assert (fresh.resumed_rows, fresh.overall.brier) == (0, pytest.approx(resumed.overall.brier, abs=1e-4))


def test_a_result_is_reused_only_while_it_still_holds(tmp_path):
    model = save_tiny_model(tmp_path / "model")

    def resumed(question=TEAM, label="billing", **options):
        return evaluate([{"state": "x", "labels": {"q": label}}], {"q": question}, model=model, **options).resumed_rows

    assert [resumed(), resumed(), resumed(label="technical")] == [0, 1, 1]
    assert not resumed(TEAM | {"examples": [{"state": "y", "answer": "billing"}]})
    assert not resumed(TEAM | {"criteria": dict(reversed(TEAM["criteria"].items()))})
    assert not resumed(prompt="state_last")
    save_tiny_model(tmp_path / "model", initializer_range=0.1)
    assert not resumed()


def test_rows_may_carry_their_own_questions_and_lack_labels(tiny):
    rows = [
        {"state": "a", "questions": {"q": TEAM}, "labels": {"q": " Billing"}},
        {"state": "b", "questions": {"q": ANGER}, "labels": {"q": "Annoyed"}},
        {"state": "c", "questions": {"q": ANGER}, "labels": {"q": 2.0}},
        {"messages": [{"role": "user", "content": "d"}], "labels": {"q": "YES", "not asked": 1}},
        {"state": "e", "labels": {"q": None}},
    ]
    evaluation = evaluate(rows, {"q": URGENT, "spare": URGENT}, model=tiny)
    assert [each.label for each in evaluation.predictions] == ["billing", "1", "2", "true"]
    assert evaluation.notes == ["'spare' has no label in any row, so it was not scored."]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"state": "x", "labels": {"team": "biling"}}', r"labels\.team: 'biling' .* Did you mean 'billing'"),
        ('{"state": "x", "labels": {"anger": 3}}', r"labels\.anger: 3 .* from 0 to 2"),
        ('{"state": "x", "labels": {"urgent": "maybe"}}', r"labels\.urgent: 'maybe'"),
        ('{"state": "x", "labels": {"urgnet": true}}', r"labels\.urgnet: .*'urgent'"),
        ('{"labels": {"urgent": true}}', "state: missing"),
        ('{"state": "x", "label": true}', "got .* Write a row as"),
        ('{"state": "x",', ".* is not JSON"),
    ],
    ids=range(7),
)
def test_a_bad_row_is_named_by_its_line(tiny, tmp_path, line, message):
    (tmp_path / "rows.jsonl").write_text(f"{json.dumps(ROWS[0])}\n\n{line}\n", "utf-8-sig", newline="\r\n")
    with pytest.raises(InvalidRequestError, match=rf"^rows\.jsonl line 3: {message}"):
        evaluate(tmp_path / "rows.jsonl", QUESTIONS, model=tiny)


def test_the_report_is_self_contained_and_shows_text_as_text(tiny, tmp_path):
    state, key = "<script>alert(1)</script> $x$ 請求", "<i>q</i>"
    rows = [{"state": state, "labels": {key: label}} for label in ["<b>a", "b"]]
    evaluation = evaluate(rows, {key: {"type": "choice", "criteria": {"<b>a": None, "b": None}}}, model=tiny)
    write_report(evaluation, tmp_path / "report.html")
    page = Report(tmp_path / "report.html")
    assert not page.find("//script | //i | //b | //link")
    assert [source[:18] for source in page.find("//@src")] == ["data:image/svg+xml"] * 2
    assert {link[0] for link in page.find("//@href")} == {"#"}
    assert all(part in page.text for part in [state, key, "<b>a", "on every row"])


@pytest.fixture
def files(tmp_path):
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS[:6])))
    (tmp_path / "q.json").write_text(json.dumps(QUESTIONS))
    return ["rows.jsonl", "--questions", "q.json"]


def test_the_command_prints_one_json_document_and_its_progress_apart(sayso, files, tiny):
    status, stdout, stderr = sayso("eval", *files, "--json")
    expected = evaluate(ROWS[:6], QUESTIONS, model=tiny)
    assert (status, expected.resumed_rows) == (0, 6)
    assert json.loads(stdout)["questions"] == expected.model_dump(mode="json")["questions"]
    assert json.loads(stdout)["overall"]["accuracy"] == expected.overall.accuracy
    assert "6/6" in stderr


def test_the_command_compares_side_by_side(sayso, files, tmp_path):
    compare = ["--prompt", "state_first", "--prompt", "v1", "--report", "r.html", "--predictions", "p.jsonl"]
    status, stdout, _ = sayso("eval", "-", *files[1:], *compare, stdin=(tmp_path / "rows.jsonl").read_bytes())
    assert status == 0
    assert [len(line.split()) for line in stdout.splitlines() if line.split()[:1] == ["accuracy"]] == [3] * 4
    assert [line.split()[:2] for line in stdout.splitlines()].count(["yeses", "found"]) == 2
    assert all(name in Report(tmp_path / "r.html").text for name in ["(state_first)", "(v1)"])
    assert len((tmp_path / "p.jsonl").read_text().splitlines()) == 2 * 6 * 3
    assert [run["prompt"] for run in json.loads(sayso("eval", *files, *compare, "--json")[1])["runs"]] == compare[1:4:2]


@pytest.mark.parametrize(
    ("report", "message"), [("./rows.jsonl", "overwritten"), ("absent/r.html", "folder that exists")]
)
def test_a_bad_output_path_is_refused_before_the_work(sayso, files, report, message):
    status, _, stderr = sayso("eval", *files, "--report", report)
    assert (status, stderr.count("\n")) == (2, 1)
    assert message in stderr


def test_rows_that_a_fit_has_seen_are_counted_apart(words_fit, sayso, tmp_path):
    seen = [row | {"state": row["state"].upper()} for row in tickets(60)[:7]]
    wrong = [row | {"labels": {"money": not row["labels"]["money"]}} for row in tickets(5, seed=8)]
    evaluation = evaluate(seen + wrong, fitted=words_fit)
    assert (evaluation.seen_rows, evaluation.seen.accuracy, evaluation.overall.accuracy) == (7, 1, 0)
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, seen)))
    status, stdout, _ = sayso("eval", "rows.jsonl", "--fitted", str(words_fit), "--report", "r.html")
    assert (status, "rows that the fit has seen" in stdout, "interval" in stdout) == (0, True, False)
    assert "no new rows" in Report(tmp_path / "r.html").text


def test_a_full_disk_keeps_the_earlier_predictions(sayso, files, tmp_path, monkeypatch):
    def half_written(path, *_, **__):
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    sayso("eval", *files, "--predictions", "p.jsonl")
    before = (tmp_path / "p.jsonl").read_bytes()
    monkeypatch.setattr(Path, "write_text", half_written)
    status, _, stderr = sayso("eval", *files, "--predictions", "p.jsonl")
    assert (status, stderr.count("\n"), (tmp_path / "p.jsonl").read_bytes()) == (2, 1, before)
