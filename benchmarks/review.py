"""`sayso review`: how soon the next row appears, what a large file costs, and how much the chosen rows teach.

python -m benchmarks.review keys DATA_FOLDER [--sets NAME] [--presses N] [--pause SECONDS]    (needs Chromium)
python -m benchmarks.review large DATA_FOLDER [--sets NAME] [--rows N]    (needs Chromium, and Linux)
python -m benchmarks.review rows DATA_FOLDER [--sets NAME ...] [--draws N] [--tune]

A set's labels stand in for the person. `keys` and `large` use the default model, unless given --model or --fitted.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.data import outcome, read_rows
from benchmarks.label import command, numbered, write_states
from sayso import fit
from sayso.config import Settings
from sayso.core.questions import outcomes, parse_questions
from sayso.evaluation.metrics import measure
from sayso.evaluation.results import Prediction
from sayso.labelling.backlog import Backlog, DistinctState
from sayso.models.fitted.folder import read_folder
from sayso.review.features import FeatureCache
from sayso.review.lessons import Lesson
from sayso.review.teaching import Situation, Teacher
from sayso.training.sources import SMALL_EMBEDDER

TIMED_SET = "ag_news"
TAUGHT_SETS = ["ag_news", "banking77", "sms_spam", "sst5"]
LABEL_COUNTS = [50, 100, 150]
TUNING_ROWS = 300

# From the key's own timestamp to the frame in which the next row is drawn.
WATCH_NEXT_ROW = """() => {
  const shown = () => document.querySelector("#reader")?.dataset.row, before = shown();
  window.delay = new Promise((resolve) => addEventListener("keydown", ({ timeStamp }) => {
    const look = () => (shown() === before ? requestAnimationFrame(look) : resolve(performance.now() - timeStamp));
    requestAnimationFrame(look);
  }, { once: true }));
}"""


class Reviewer:
    """Answers in the page by digits, so the set must have one question, with at most nine answers."""

    def __init__(self, page, rows, pause):
        [(key, question)] = parse_questions(rows[0]["questions"]).items()
        self.page, self.pause = page, pause
        self.digits = {letters(row["state"]): outcomes(question).index(outcome(row["labels"][key])) + 1 for row in rows}

    def read(self, step, count):
        """Gives each key's delay, in milliseconds."""
        self.page.get_by_role("link", name=step, exact=True).click()
        if step == "Check":
            self.page.get_by_label("1 in 100").check()
            self.page.locator("#begin").click()
        delays = []
        for _ in range(count):
            digit = self.digits[letters(self.page.locator("#text").text_content())]
            time.sleep(self.pause)
            self.page.evaluate(WATCH_NEXT_ROW)
            self.page.keyboard.press(str(digit))
            delays.append(self.page.evaluate("delay"))
        return delays


def letters(text):
    """What a text keeps when it is numbered, and read from a table."""
    return "".join(filter(str.isalpha, text))


def model_flags(arguments):
    return [
        word for name in ("model", "fitted") if (value := getattr(arguments, name)) for word in (f"--{name}", value)
    ]


def question_flags(rows, scratch):
    (scratch / "questions.json").write_text(json.dumps(rows[0]["questions"]))
    return ["-q", scratch / "questions.json"]


@contextmanager
def reviewing(arguments, rows, count, scratch):
    """Gives the person at the page, the command's process, and the time at which it was started."""
    data = write_states(scratch / "rows.csv", numbered([row["state"] for row in rows], count))
    flags = [*question_flags(rows, scratch), "--store", scratch / "store", "--no-browser", *model_flags(arguments)]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(600_000)
        started = time.perf_counter()
        program = [sys.executable, "-m", "sayso", "review", data, *flags]
        with subprocess.Popen(program, stdout=subprocess.PIPE, text=True) as process:
            try:
                page.goto(next(line.strip() for line in process.stdout if "#key=" in line))
                yield Reviewer(page, rows, arguments.pause), process, started
            finally:
                process.kill()


def keys(arguments, scratch):
    rows = read_rows(arguments.data, (arguments.sets or [TIMED_SET])[0], "train")
    print(f"| Step | Keys | Median ms | 95th percentile | Slowest | ({len(os.sched_getaffinity(0))} cores)")
    with reviewing(arguments, rows, len(rows), scratch) as (reviewer, _, _):
        reviewer.page.locator(".answer.ready").first.wait_for()
        for step in ("Teach", "Check"):
            figures = np.percentile(reviewer.read(step, arguments.presses), [50, 95, 100])
            print(f"| {step} | {arguments.presses} | {' | '.join(f'{each:.0f}' for each in figures)} |", flush=True)


def large(arguments, scratch):
    """The model alone is `sayso ask` about one of the rows. Its first run may convert weights, and is left out.

    The model's KV cache grows with each row that it reads, so it is also measured on as many rows as Teach shows.
    """
    rows = read_rows(arguments.data, (arguments.sets or [TIMED_SET])[0], "train")
    (scratch / "request.json").write_text(json.dumps({name: rows[0][name] for name in ("state", "questions")}))
    for _ in range(2):
        seconds, peak = command("ask", "--request", scratch / "request.json", *model_flags(arguments))
    print(f"the model alone: one answer after {seconds:.1f} s, {peak / 1e6:.0f} MB")
    taught = write_states(scratch / "taught.csv", [row["state"] for row in rows[: arguments.presses]])
    flags = [*question_flags(rows, scratch), "--state", "state", "--store", scratch / "alone", "-o", scratch / "o.csv"]
    _, working = command("label", taught, *flags, *model_flags(arguments))
    print(f"the model after {arguments.presses} rows: {working / 1e6:.0f} MB")
    with reviewing(arguments, rows, arguments.rows, scratch) as (reviewer, process, started):
        for name, selector in {"rows": "#preview li", "answer": ".answer.ready"}.items():
            reviewer.page.locator(selector).first.wait_for()
            print(f"{arguments.rows:,} rows: the first {name} after {time.perf_counter() - started:.1f} s", flush=True)
        for step in ("Ask", "Teach", "Check"):
            reviewer.read(step, 0 if step == "Ask" else arguments.presses)
            own = 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1])
            beyond = f"{(own - peak) / 1e6:.0f} beyond the model, {(own - working) / 1e6:.0f} beyond it and its cache"
            print(f"through {step}: {own / 1e6:.0f} MB, {beyond}", flush=True)


def as_lessons(rows, questions):
    """By their states' keys."""
    lessons = {}
    for number, row in enumerate(rows):
        answers = {key: outcomes(each).index(outcome(row["labels"][key])) for key, each in questions.items()}
        state = DistinctState.of(row["state"], number)
        lessons[state.key] = Lesson(state, answers)
    return lessons


def chosen_lessons(pool, questions, scratch):
    """In the order of Teach, for a person who is slow enough for the work behind the page to keep up."""
    taught = {}
    with (
        closing(Backlog(each.row for each in pool.values())) as states,
        closing(Teacher(scratch / "guide.fit", Settings(), scratch / "store")) as teacher,
    ):
        while len(taught) < LABEL_COUNTS[-1]:
            now = Situation("the only version", questions, states, list(taught.values()), taught.keys())
            while teacher.advance(now, lambda *_: None):
                pass
            key = next(key for key in teacher.advice.queue if key not in taught)
            taught[key] = pool[key]
    return list(taught.values())


def skill_of(lessons, questions, test, features, scratch):
    """`features` has those of the `test` rows, which `evaluate` would compute again for every fit."""
    options = {"features": ["words", "embedder"], "embedder": SMALL_EMBEDDER, "store": scratch / "store"}
    fit([each.record(questions) for each in lessons], questions, scratch / "measured.fit", report=False, **options)
    predictions = []
    for key, head in read_folder(scratch / "measured.fit").heads.items():
        features.require(head.inputs)
        names = outcomes(questions[key])
        for state, lesson in test.items():
            shares = dict(zip(names, head.decide(features.vectors[state]).probabilities, strict=True))
            predictions.append(Prediction(state, "", key, questions[key], names[lesson.answers[key]], shares))
    return measure(predictions, seconds=1, tokens=0).skill  # Its speed is of no interest.


def taught_rows(arguments, scratch):
    print(f"| Set | {' | '.join(f'{count} chosen' for count in LABEL_COUNTS)} | 100 random | 200 random |")
    table = []
    for name in arguments.sets or TAUGHT_SETS:
        train = read_rows(arguments.data, name, "train")
        split = (
            (train[TUNING_ROWS:], train[:TUNING_ROWS]) if arguments.tune else (train, read_rows(arguments.data, name))
        )
        questions = parse_questions(train[0]["questions"])
        pool, test = (as_lessons(rows, questions) for rows in split)
        chosen = chosen_lessons(pool, questions, scratch)
        drawn = [Lesson(each.row, each.answers, random=True) for each in pool.values()]
        draws = [random.Random(seed).sample(drawn, 200) for seed in range(arguments.draws)]
        with closing(FeatureCache(Settings())) as features:
            features.add([each.row for each in test.values()])
            groups = [[chosen[:count]] for count in LABEL_COUNTS] + [[draw[:100] for draw in draws], draws]
            table.append([fmean(skill_of(own, questions, test, features, scratch) for own in each) for each in groups])
        print(f"| {name} | {' | '.join(f'{skill:.3f}' for skill in table[-1])} |", flush=True)
    print(f"| Mean | {' | '.join(f'{skill:.3f}' for skill in np.mean(table, axis=0))} |")


def main():
    benchmarks = {"keys": keys, "large": large, "rows": taught_rows}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--model")
    parser.add_argument("--fitted")
    parser.add_argument("--presses", type=int, default=100, help="in each of Teach and Check")
    parser.add_argument("--pause", type=float, default=1, help="the seconds in which the person reads a row")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--draws", type=int, default=5, help="of random rows, whose skills are averaged")
    parser.add_argument("--tune", action="store_true", help="measure on some training rows, and not on the test rows")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        benchmarks[arguments.benchmark](arguments, Path(scratch))


if __name__ == "__main__":
    main()
