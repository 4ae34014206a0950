"""Accuracy under default settings on each public set, and what reversing the options or adding examples does to it.

python -m benchmarks.accuracy DATA_FOLDER [--model NAME] [--prompt NAME] [--rows N] [--reverse | --examples]
"""

import argparse
from pathlib import Path

from benchmarks.data import SETS, balanced_examples, read_rows
from sayso import evaluate


def reversed_row(row):
    questions, labels = {}, dict(row["labels"])
    for key, question in row["questions"].items():
        criteria = question.get("criteria")
        if question["type"] == "choice":
            criteria = dict(reversed(criteria.items()))
        elif question["type"] == "score":
            criteria, labels[key] = criteria[::-1], len(criteria) - 1 - labels[key]
        questions[key] = question | {"criteria": criteria}
    return row | {"questions": questions, "labels": labels}


def changed_answers(forward, backward):
    def meaning(prediction):
        is_score = prediction.question.type == "score"
        return prediction.question.criteria[int(prediction.answer)] if is_score else prediction.answer

    pairs = zip(forward.predictions, backward.predictions, strict=True)
    return f"{sum(meaning(one) != meaning(other) for one, other in pairs)} of {len(forward.predictions)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--prompt")
    parser.add_argument("--precision")
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--rows", type=int, help="default: 150, and 50 of NLU++")
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--reverse", action="store_true", help="reverse every list, and count the changed answers")
    change.add_argument("--examples", action="store_true", help="give each question a few training rows")
    arguments = parser.parse_args()
    options = {"model": arguments.model, "prompt": arguments.prompt, "precision": arguments.precision}
    print(
        "| Set | Rows | Accuracy | Majority | F1 | AUC | Correlation | ECE | Tokens a row | Seconds a row | Changed |"
    )
    for name in arguments.sets:
        if name == "jevbench" and (arguments.examples or arguments.split == "train"):
            continue
        rows = read_rows(arguments.data, name, arguments.split)
        rows = rows[: arguments.rows or (50 if name == "nlupp_banking" else 150)]
        if arguments.reverse:
            rows = [row for row in rows if any(question["type"] != "noul" for question in row["questions"].values())]
            if not rows:
                continue
        examples = balanced_examples(arguments.data, name) if arguments.examples else None
        result, changed = evaluate(rows, examples=examples, **options), ""
        if arguments.reverse:
            forward, result = result, evaluate(map(reversed_row, rows), **options)
            changed = changed_answers(forward, result)
        overall = result.overall
        figures = [overall.majority_baseline, overall.f1, overall.auc, overall.rank_correlation]
        cells = [
            name,
            result.rows,
            "{:.3f} ({:.2f} to {:.2f})".format(overall.accuracy, *overall.accuracy_interval),
            *("" if figure is None else f"{figure:.2f}" for figure in [*figures, overall.calibration_error]),
            f"{overall.tokens_per_answer * overall.answers / result.rows:.0f}",
            f"{1 / result.rows_per_second:.1f}",
            changed,
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
