"""`fit` beside two usual baselines on each public set, or how often a certified error rate is exceeded.

python -m benchmarks.fit DATA_FOLDER [--sets NAME ...] [--rows N ...] [--budget SECONDS] [--small]
python -m benchmarks.fit DATA_FOLDER --resample 200 [--sets NAME ...]
"""

import argparse
import random
import tempfile
import warnings
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_union

from benchmarks.data import SETS, read_rows
from sayso import evaluate, fit
from sayso.config import Settings
from sayso.core.questions import outcomes
from sayso.models.encoders.batching import open_encoder
from sayso.models.encoders.specs import EmbedderFeatures, PinnedModel
from sayso.models.fitted.folder import read_folder
from sayso.training.sources import SMALL_EMBEDDER, SMALL_MODEL

FITTED_SETS = [name for name in SETS if name != "jevbench"]
MAX_ERROR = 0.05


def embed(rows):
    embedder = open_encoder(EmbedderFeatures(model=PinnedModel.find(SMALL_EMBEDDER)), Settings())
    return np.stack(embedder.compute([embedder.prepare(row["state"]) for row in rows]))


def baseline(train, train_features, test, test_features):
    """Logistic regression, with its strength and class weights chosen by cross-validation. F1 for nouls."""
    scores = []
    for key, question in train[0]["questions"].items():
        labels, truth = ([row["labels"][key] for row in rows] for rows in (train, test))
        scoring, score = ("f1", f1_score) if question["type"] == "noul" else ("accuracy", accuracy_score)
        grid = {"alpha": [1, 0.1, 0.01], "class_weight": [None, "balanced"]}
        search = GridSearchCV(LogisticRegression(solver="newton-cg"), grid, scoring=scoring, cv=KFold(3), error_score=0)
        with warnings.catch_warnings(action="ignore"):
            answers = search.fit(train_features, labels).predict(test_features) if len({*labels}) > 1 else None
        scores.append(score(truth, answers if answers is not None else labels[:1] * len(truth)))
    return fmean(scores)


def tf_idf(train, test):
    vectorizer = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), min_df=2, sublinear_tf=True),
    )
    train_features = vectorizer.fit_transform([row["state"] for row in train])
    return baseline(train, train_features, test, vectorizer.transform([row["state"] for row in test]))


def compare(arguments, folder):
    print("| Set | Rows | sayso | ECE | Chosen | Seconds to fit | Rows a second | TF-IDF | MiniLM |")
    narrowed = {"features": ["words", "embedder", "hidden"], "hidden_model": SMALL_MODEL} if arguments.small else {}
    for name in arguments.sets:
        everything, test = read_rows(arguments.data, name, "train"), read_rows(arguments.data, name)
        vectors = embed(everything[: max(arguments.rows)]), embed(test)
        for rows in arguments.rows:
            # A smaller fit reuses a larger one's features, so only the first time of each set is from cold.
            train, store = everything[:rows], folder / f"{name}.sqlite"
            output = folder / f"{name}-{rows}.fit"
            result = fit(train, None, output, budget=arguments.budget, store=store, **narrowed)
            (folder / f"{name}-{rows}.json").write_text(result.model_dump_json())
            measured = evaluate(test, fitted=output, store=store)
            overall = measured.overall
            cells = [
                name,
                rows,
                f"{overall.accuracy if overall.f1 is None else overall.f1:.3f}",
                f"{overall.calibration_error:.3f}",
                "; ".join(sorted({question.chosen for question in result.questions.values()})),
                f"{result.seconds:.0f}",
                f"{measured.rows_per_second:.1f}",
                f"{tf_idf(train, test):.3f}",
                f"{baseline(train, vectors[0][:rows], test, vectors[1]):.3f}",
            ]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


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
        means = [f"{fmean(values):.3f}" if values else "" for values in (shares, errors)]
        cells = [name, arguments.resample, len(errors), sum(error > MAX_ERROR for error in errors), *means]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", choices=FITTED_SETS, default=FITTED_SETS)
    parser.add_argument("--rows", nargs="+", type=int, default=[1000, 200, 50])
    parser.add_argument("--budget", type=float, default=300)
    parser.add_argument("--small", action="store_true", help="leave out the candidates on the default model")
    parser.add_argument("--resample", type=int, metavar="DRAWS")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the fitted folders and features here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (resample if arguments.resample else compare)(arguments, arguments.keep or Path(scratch))


if __name__ == "__main__":
    main()
