"""`fit` on the public sets: learning curves beside baselines, what a few labels add, and how certificates hold.

python -m benchmarks.fit DATA_FOLDER [--sets NAME ...] [--rows N ...] [--budget SECONDS] [--features KIND ...]
python -m benchmarks.fit DATA_FOLDER --setfit [--sets NAME ...] [--rows N ...]    (needs `pip install setfit`)
python -m benchmarks.fit DATA_FOLDER --draws 5 --rows 20 [--sets NAME ...] [--readout FILE]
python -m benchmarks.fit DATA_FOLDER --resample 200 [--sets NAME ...]
"""

import argparse
import random
import tempfile
import time
import warnings
from dataclasses import replace
from itertools import batched, islice, product
from pathlib import Path
from statistics import fmean
from typing import get_args
from unittest.mock import patch

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_union

from benchmarks.data import ALL_SETS, SETS, read_rows
from sayso import evaluate, fit
from sayso.config import FeatureKind, Settings
from sayso.core.questions import outcomes
from sayso.core.states import parse_state
from sayso.data.labelled import TooFewLabelsError
from sayso.evaluation.metrics import measure
from sayso.models.encoders.batching import open_encoder
from sayso.models.encoders.specs import EmbedderFeatures, feature_text
from sayso.models.fitted.folder import read_folder
from sayso.models.fitted.heads import READOUT
from sayso.training.sources import SMALL_EMBEDDER

FITTED_SETS = [name for name in SETS if name != "jevbench"]
MAX_ERROR = 0.05


def encode(rows, spec):
    encoder = open_encoder(spec, Settings())
    return encoder.compute([encoder.prepare(feature_text(parse_state(row["state"]))) for row in rows])


def embed(rows, name=SMALL_EMBEDDER):
    return np.stack(encode(rows, EmbedderFeatures.find(name, Settings())))


def score(question, truth, answers):
    return f1_score(truth, answers) if question["type"] == "noul" else accuracy_score(truth, answers)


def headline(metrics):
    return metrics.accuracy if metrics.f1 is None else metrics.f1


def print_row(*cells):
    print(f"| {' | '.join(f'{cell:.3f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def baseline(train, train_features, test, test_features):
    """Logistic regression, with its strength and class weights chosen by cross-validation. F1 for nouls."""
    scores = []
    for key, question in train[0]["questions"].items():
        labels, truth = ([row["labels"][key] for row in rows] for rows in (train, test))
        scoring = "f1" if question["type"] == "noul" else "accuracy"
        grid = {"alpha": [1, 0.1, 0.01], "class_weight": [None, "balanced"]}
        search = GridSearchCV(LogisticRegression(solver="newton-cg"), grid, scoring=scoring, cv=KFold(3), error_score=0)
        with warnings.catch_warnings(action="ignore"):
            answers = search.fit(train_features, labels).predict(test_features) if len({*labels}) > 1 else None
        scores.append(score(question, truth, answers if answers is not None else labels[:1] * len(truth)))
    return fmean(scores)


def tf_idf(train, test):
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True),
    )
    train_features = vectorizer.fit_transform([row["state"] for row in train])
    return baseline(train, train_features, test, vectorizer.transform([row["state"] for row in test]))


def client_options(arguments, folder):
    return {"embedder": arguments.embedder, "readout": arguments.readout, "store": folder / "results.sqlite"}


def curves(arguments, folder):
    """A fit reuses the features of those before it, so only the first time of each set is from cold."""
    print("| Set | Rows | sayso | ECE | Chosen | Seconds to fit | Rows a second | TF-IDF | MiniLM |")
    options, embedder = client_options(arguments, folder), arguments.embedder or SMALL_EMBEDDER
    for name in arguments.sets:
        everything, test = read_rows(arguments.data, name, "train"), read_rows(arguments.data, name)
        test = test[: arguments.test_rows]
        if arguments.baselines:
            vectors = embed(everything[: max(arguments.rows)], embedder), embed(test, embedder)
        for rows in arguments.rows:
            if not rows:
                overall = evaluate(test, **options).overall
                print_row(name, 0, headline(overall), overall.calibration_error, "no fit")
                continue
            train, output = everything[:rows], folder / f"{name}-{rows}.fit"
            result = fit(train, None, output, budget=arguments.budget, features=arguments.features, **options)
            (folder / f"{name}-{rows}.json").write_text(result.model_dump_json())
            measured = evaluate(test, fitted=output, store=options["store"])
            chosen = "; ".join(sorted({question.chosen for question in result.questions.values()}))
            cells = [name, rows, headline(measured.overall), measured.overall.calibration_error, chosen]
            cells += [round(result.seconds), round(measured.rows_per_second)]
            if arguments.baselines:
                cells += [tf_idf(train, test), baseline(train, vectors[0][:rows], test, vectors[1])]
            print_row(*cells)


def setfit(arguments, folder):
    """As its authors ran it: 20 rounds of pairs, one epoch. Several nouls are one multi-label task."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    print("| Set | Rows | SetFit | Seconds to train |")
    for name, count in product(arguments.sets, filter(None, arguments.rows)):
        train, test = read_rows(arguments.data, name, "train")[:count], read_rows(arguments.data, name)
        test, questions = test[: arguments.test_rows], train[0]["questions"]
        labels, truth = (label_indices(rows, questions) for rows in (train, test))
        several = len(questions) > 1
        started = time.perf_counter()
        model = SetFitModel.from_pretrained(
            arguments.embedder or SMALL_EMBEDDER, multi_target_strategy="one-vs-rest" if several else None
        )
        quiet = {"output_dir": str(folder), "report_to": "none", "save_strategy": "no", "show_progress_bar": False}
        data = Dataset.from_dict({"text": [row["state"] for row in train], "label": labels.squeeze().tolist()})
        Trainer(model, TrainingArguments(num_iterations=20, num_epochs=1, **quiet), data).train()
        seconds = time.perf_counter() - started
        answers = np.reshape(model.predict([row["state"] for row in test], as_numpy=True), truth.shape)
        scores = [score(*each) for each in zip(questions.values(), truth.T, answers.T, strict=True)]
        print_row(name, count, fmean(scores), round(seconds))


def label_indices(rows, questions):
    """A column for each question. A noul's yes is 1, and a score's level is its own index."""

    def index(question, label):
        return list(question["criteria"]).index(label) if question["type"] == "choice" else int(label)

    return np.array([[index(question, row["labels"][key]) for key, question in questions.items()] for row in rows])


def with_heads(heads, predictions, rows, vectors):
    """What the heads make of the language model's predictions. `vectors` keeps the rows' features for other draws.

    `evaluate` would give the same, but would have the language model answer every row again for each fit.
    """
    for spec in {spec for head in heads.values() for spec in head.inputs} - {READOUT, *vectors}:
        vectors[spec] = {f"row {number}": vector for number, vector in enumerate(encode(rows, spec), 1)}

    def changed(prediction):
        features = {spec: own[prediction.place] for spec, own in vectors.items()}
        features[READOUT] = np.array(list(prediction.probabilities.values()))
        probabilities = heads[prediction.question_id].decide(features).probabilities
        return replace(prediction, probabilities=dict(zip(prediction.probabilities, probabilities, strict=True)))

    return [changed(each) if each.question_id in heads else each for each in predictions]


def few_labels(arguments, folder):
    """The draws share no row. One whose labels are all alike gives no fit, and so counts as no gain."""
    print("| Set | Rows | Skill with no fit | Fitted | Worst draw | Best draw | Accuracy with no fit | Fitted |")
    options = client_options(arguments, folder)
    for name, count in product(arguments.sets, filter(None, arguments.rows)):
        train, test = read_rows(arguments.data, name, "train"), read_rows(arguments.data, name)[: arguments.test_rows]
        plain, vectors, fitted = evaluate(test, **options), {}, []
        no_fit = plain.overall
        for draw in islice(batched(train, count, strict=False), arguments.draws):
            try:
                fit(draw, None, folder / "draw.fit", features=arguments.features, report=False, **options)
            except TooFewLabelsError:
                fitted.append(no_fit)
            else:
                predictions = with_heads(read_folder(folder / "draw.fit").heads, plain.predictions, test, vectors)
                fitted.append(measure(predictions, seconds=1, tokens=0))
        skills, accuracy = [each.skill for each in fitted], fmean(each.accuracy for each in fitted)
        print_row(name, count, no_fit.skill, fmean(skills), min(skills), max(skills), no_fit.accuracy, accuracy)


@patch("sayso.training.fit.render_report", lambda *_: "")  # Its charts take longer than the fit.
def resample(arguments, folder):
    """Each draw fits and certifies on 1,000 rows, and counts errors on the other 500."""
    print("| Set | Draws | Certified | Exceeded | Mean share accepted | Mean error when accepted |")
    for name in arguments.sets:
        rows = read_rows(arguments.data, name, "train") + read_rows(arguments.data, name)
        key, vectors, shares, errors = next(iter(rows[0]["questions"])), embed(rows), [], []
        for seed in range(arguments.resample):
            order = random.Random(seed).sample(range(len(rows)), len(rows))
            drawn = [rows[index] | {"questions": None} for index in order[:1000]]
            options = {"features": ["embedder"], "embedder": SMALL_EMBEDDER, "store": folder / "results.sqlite"}
            fit(drawn, {key: rows[0]["questions"][key]}, folder / "draw.fit", max_error=MAX_ERROR, **options)
            fitted = read_folder(folder / "draw.fit")
            head, keys, wrong = fitted.heads[key], outcomes(fitted.questions[key]), []
            for index in order[1000:]:
                decision = head.decide(dict.fromkeys(head.inputs, vectors[index]))
                if decision.accepted:
                    answer = keys[np.argmax(decision.probabilities)]
                    wrong.append(answer.lower() != str(rows[index]["labels"][key]).lower())
            if wrong:
                shares.append(len(wrong) / len(order[1000:]))
                errors.append(fmean(wrong))
        means = [fmean(values) if values else "" for values in (shares, errors)]
        print_row(name, arguments.resample, len(errors), sum(error > MAX_ERROR for error in errors), *means)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=ALL_SETS, default=FITTED_SETS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 200, 50, 20, 0])
    parser.add_argument("--budget", type=float, default=900)
    parser.add_argument("--features", nargs="+", choices=get_args(FeatureKind), default=get_args(FeatureKind))
    parser.add_argument("--embedder")
    parser.add_argument("--readout", help="one that was not trained on the sets")
    parser.add_argument("--test-rows", type=int, help="measure on only the first of each set")
    parser.add_argument("--baselines", action="store_true", help="add logistic regressions to the curves")
    parser.add_argument("--setfit", action="store_true")
    parser.add_argument("--draws", type=int)
    parser.add_argument("--resample", type=int, metavar="DRAWS")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the fitted folders and features here")
    arguments = parser.parse_args()
    asked = {resample: arguments.resample, few_labels: arguments.draws, setfit: arguments.setfit}
    with tempfile.TemporaryDirectory() as scratch:
        next(filter(asked.get, asked), curves)(arguments, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
