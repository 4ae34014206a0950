"""Accuracy under default settings on each public set, and what reversing the options or adding examples does to it.

python -m benchmarks.accuracy DATA_FOLDER [--model NAME] [--rows N] [--leave-out FOLDER] [--reverse | --examples]
"""

import argparse
from pathlib import Path
from statistics import fmean

from benchmarks.data import ALL_SETS, REPORT_ONLY, SKIPPED_IN_TRAINING, TWINS, balanced_examples, read_rows
from sayso import evaluate, train_readout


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


def readout_without(name, arguments):
    """A readout that was trained as the shipped one was, but on neither this set nor its twin."""
    twins = {twin for pair in TWINS if name in pair for twin in pair}
    skip = sorted({*SKIPPED_IN_TRAINING, name, *twins}.difference(REPORT_ONLY))
    path = arguments.leave_out / f"without {name}.safetensors"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        options = {"model": arguments.model, "precision": arguments.precision, "store": arguments.store}
        train_readout(arguments.data, path, skip=skip, twins=TWINS, **options)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--prompt")
    parser.add_argument("--precision")
    parser.add_argument("--leave-out", type=Path, help="answer each set with a readout trained without it, kept here")
    parser.add_argument("--store", help="for hidden states and answers")
    parser.add_argument("--sets", nargs="+", choices=ALL_SETS, default=ALL_SETS)
    parser.add_argument("--split", choices=["train", "test"], default="test")
    parser.add_argument("--rows", type=int, help="default: 150, or 50 of a set with several questions")
    change = parser.add_mutually_exclusive_group()
    change.add_argument("--reverse", action="store_true", help="reverse every list, and count the changed answers")
    change.add_argument("--examples", action="store_true", help="give each question a few training rows")
    arguments = parser.parse_args()
    options = {"model": arguments.model, "prompt": arguments.prompt, "precision": arguments.precision}
    options["store"] = arguments.store
    print("| Set | Rows | Accuracy | Skill | Majority | F1 | AUC | Correlation | ECE | Tokens | Seconds | Changed |")
    measured = []
    for name in arguments.sets:
        if name in REPORT_ONLY and (arguments.examples or arguments.split == "train"):
            continue
        rows = read_rows(arguments.data, name, arguments.split)
        if name not in REPORT_ONLY:
            rows = rows[: arguments.rows or (50 if len(rows[0]["questions"]) > 1 else 150)]
        if arguments.reverse:
            rows = [row for row in rows if any(question["type"] != "noul" for question in row["questions"].values())]
            if not rows:
                continue
        if arguments.leave_out:
            options["readout"] = readout_without(name, arguments)
        examples = balanced_examples(arguments.data, name) if arguments.examples else None
        result, changed = evaluate(rows, examples=examples, **options), ""
        if arguments.reverse:
            forward, result = result, evaluate(map(reversed_row, rows), **options)
            changed = changed_answers(forward, result)
        overall = result.overall
        figures = [overall.skill, overall.majority_baseline, overall.f1, overall.auc, overall.rank_correlation]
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
        if name not in REPORT_ONLY:
            measured.append(overall)
    if measured:
        skill, error = fmean(each.skill or 0 for each in measured), fmean(each.calibration_error for each in measured)
        print(f"\nOver {len(measured)} sets: mean skill {skill:.3f}, mean calibration error {error:.3f}")


if __name__ == "__main__":
    main()
