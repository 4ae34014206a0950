"""Accuracy beside prompt v1 and llm2jev, on the same model and rows.

python -m benchmarks.peers DATA_FOLDER [--model NAME] [--rows N]
"""

import argparse
from pathlib import Path

from benchmarks.contenders import load_llm2jev
from benchmarks.data import SETS, outcome, sample_rows, shares
from sayso import InvalidQuestionError, evaluate
from sayso.core.questions import outcomes, parse_questions
from sayso.evaluation.metrics import measure
from sayso.evaluation.results import Prediction


def peer_metrics(peer, rows):
    predictions = []
    for number, row in enumerate(rows):
        answers = peer(row["state"], row["questions"])
        for key, question in parse_questions(row["questions"]).items():
            ordered = {each: shares(answers[key])[each] for each in outcomes(question)}
            predictions.append(Prediction(str(number), "", key, question, outcome(row["labels"][key]), ordered))
    return measure(predictions, seconds=1, tokens=0)


def cell(metrics):
    ranking = {"F1": metrics.f1, "AUC": metrics.auc, "correlation": metrics.rank_correlation}
    return ", ".join([f"{metrics.accuracy:.2f}", *(f"{k} {v:.2f}" for k, v in ranking.items() if v is not None)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--rows", type=int, default=40)
    arguments = parser.parse_args()
    peer = load_llm2jev(arguments.model)
    print("| Set | sayso | Prompt v1 | llm2jev |\n|---|---|---|---|")
    for name in SETS:
        rows = sample_rows(arguments.data, name, arguments.rows)
        cells = []
        for prompt in ("auto", "v1"):
            try:
                result = evaluate(rows, model=arguments.model, prompt=prompt, calibrate=False, device="cpu")
                cells.append(cell(result.overall))
            except InvalidQuestionError:
                cells.append("too many options")
        print(f"| {name} | {' | '.join(cells)} | {cell(peer_metrics(peer, rows))} |", flush=True)


if __name__ == "__main__":
    main()
