"""The fine-tuned encoder, and the embedder that suits the rows."""

import pickle
from itertools import product
from random import Random

import pytest

from sayso import SystemOneClient, evaluate, fit
from sayso.client import LazyClient
from sayso.core.questions import parse_questions
from sayso.core.states import parse_state
from sayso.data.labelled import labelled_rows
from sayso.models.fitted.folder import read_folder
from sayso.models.local.pytorch.tuning import Tuner
from sayso.training import tuning
from sayso.training.dataset import Dataset, distinct_rows
from sayso.training.sources import SMALL_EMBEDDER, Sources
from sayso.training.tuning import Examples, pair_in
from tests.support.tickets import MONEY, QUESTIONS, TEAM, tickets
from tests.support.words import ANIMALS, COLOURS

TUNED = {"features": ["tuned"], "embedder": SMALL_EMBEDDER, "report": False}


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "tuned.fit"


def noul(instructions):
    return {"type": "noul", "instructions": instructions}


def dataset_of(rows, questions, rows_needed=0):
    distinct, _ = distinct_rows(labelled_rows(rows, questions, None, LazyClient(), None))
    return Dataset(distinct, parse_questions(questions), dict.fromkeys(questions, rows_needed))


def coloured_animals():
    """`odd` is an exclusive or of the two words, which no line through frozen features draws."""
    rows = [
        {"state": f"{colour} {animal}", "labels": {"odd": (a < 2) != (c < 2), "pet": a < 2}}
        for (c, colour), (a, animal) in product(enumerate(COLOURS[:4]), enumerate(ANIMALS[:4]))
    ]
    return [row | {"state": f"{size} {row['state']}"} for size in ("a", "the", "one", "my", "that") for row in rows]


@pytest.mark.slow
def test_one_tuned_encoder_learns_what_frozen_features_cannot_for_every_question(folder):
    rows, questions = coloured_animals(), {"odd": noul("Is it odd?"), "pet": noul("Is it a pet?")}
    result = fit(rows[:64], questions, folder, **TUNED | {"features": ["embedder", "tuned"]})
    accuracy = {each.name: each.accuracy for each in result.questions["odd"].candidates}
    assert accuracy["tuned all-MiniLM-L6-v2"] > accuracy["all-MiniLM-L6-v2"] + 0.1
    assert evaluate(rows[64:], fitted=folder).overall.accuracy > 0.8
    heads = pickle.loads(pickle.dumps(read_folder(folder))).heads  # As it travels to a worker.
    assert len({each for head in heads.values() for each in head.inputs if each.kind == "tuned"}) == 1
    assert {path.suffix for path in folder.iterdir()} == {".json", ".safetensors"}


@pytest.mark.slow
def test_two_texts_are_compared(folder):
    draw, rows = Random(0), []
    for first in ANIMALS + COLOURS:
        others = [word for word in ANIMALS + COLOURS if word != first]
        for second in (first, first + "s", *draw.sample(others, 2)):
            rows.append({"state": {"left": first, "right": second}, "labels": {"same": second.startswith(first)}})
    draw.shuffle(rows)
    fit(rows[:36], {"same": noul("Are they the same?")}, folder, **TUNED)
    assert evaluate(rows[36:], fitted=folder).overall.accuracy > 0.85
    with SystemOneClient(fitted=folder) as client:
        assert 0 <= client.system_one("no pair at all").answers["same"].noul <= 1


@pytest.mark.slow
def test_rows_that_a_model_labelled_teach_what_the_labels_lack(folder):
    def rows(words, **marks):
        return [{"state": word, "labels": {"q": word in ANIMALS[:4] + COLOURS[:4]}, **marks} for word in words]

    labelled, unseen = ANIMALS, COLOURS
    answered = [row | {"state": f"{start} {row['state']}"} for row in rows(unseen) for start in ("so", "very", "in")]
    fit(rows(labelled), {"q": noul("Is it in the first half?")}, folder, model_labelled=answered, **TUNED)
    assert evaluate(rows(unseen), fitted=folder).overall.accuracy == 1


@pytest.mark.slow
def test_an_interrupted_tuning_resumes_and_gives_the_same_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "_MOST_EPOCHS", 1)
    rows = [{"state": word, "labels": {"q": word in ANIMALS}} for word in ANIMALS + COLOURS]
    calls, train = [], Tuner.train

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(Tuner, "train", interrupted_once)
    arguments = rows, {"q": noul("Is it an animal?")}
    with pytest.raises(KeyboardInterrupt):
        fit(*arguments, tmp_path / "resumed", **TUNED)
    fit(*arguments, tmp_path / "resumed", **TUNED)
    assert len(calls) == 4
    fit(*arguments, tmp_path / "whole", store=tmp_path / "another", **TUNED)
    assert read_folder(tmp_path / "resumed").digest == read_folder(tmp_path / "whole").digest


def test_tuning_that_would_overrun_the_budget_is_given_up_with_a_budget_to_try(folder, monkeypatch):
    monkeypatch.setattr(tuning, "_LEAST_SECONDS_TIMED", 0)
    monkeypatch.setattr(tuning, "_TRAINING_COST", 1e9)
    result = fit(tickets(12), {"money": MONEY}, folder, **TUNED | {"features": ["words", "tuned"]})
    assert result.questions["money"].chosen == "words"
    assert result.notes[0] == "tuned all-MiniLM-L6-v2 was not tried, for lack of time."
    assert "--budget" in result.notes[1]


def test_no_held_row_trains_the_encoder_even_as_a_copy_that_a_model_labelled():
    dataset = dataset_of(tickets(100), QUESTIONS, rows_needed=20)
    copies = dataset_of([row | {"state": row["state"].upper()} for row in tickets(100) + tickets(5, 1)], QUESTIONS).rows
    (source,) = Sources(dataset, LazyClient(), "", copies, None).to_try(["tuned"])
    examples = Examples.of(dataset, 100, source.model_labelled, with_names=True)
    held = {dataset.rows[index].text.upper() for index in dataset.splits["team"].held}
    assert (len(held), len(source.model_labelled)) == (50, 5)
    assert held.isdisjoint(text.upper() for text in examples.texts)
    assert examples.texts[-3:] == list(TEAM["criteria"])
    assert examples.targets.sum(axis=1).tolist() == [3] * 55 + [1] * 3


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ([{"b": "x", "a": {"title": "y"}}, {"a": "x", "b": "y"}], ("a", "b")),
        ([["x", "y"]], (0, 1)),
        ([{"a": "x", "b": "y"}, {"a": "x", "c": "y"}], None),
        ([{"a": "x", "b": "y"}, "xy"], None),
        ([[{"role": "user", "content": "x"}, {"role": "assistant", "content": "y"}]], None),
    ],
)
def test_a_pair_is_two_parts_that_every_state_has(states, expected):
    assert pair_in([parse_state(state) for state in states]) == expected


GERMAN = ["Meine Rechnung ist falsch", "Das Paket ist nicht angekommen", "Ich kann mich nicht anmelden"]
JAPANESE = ["請求書が間違っています", "荷物がまだ届いていません", "ログインできません"]


@pytest.mark.parametrize(
    ("texts", "named", "expected"),
    [
        (["My invoice is wrong", "The parcel has not come", "I cannot log in"], None, "all-MiniLM-L6-v2"),
        (GERMAN, None, "paraphrase-multilingual-MiniLM-L12-v2"),
        (JAPANESE, None, "paraphrase-multilingual-MiniLM-L12-v2"),
        (GERMAN, SMALL_EMBEDDER, "all-MiniLM-L6-v2"),
    ],
)
def test_the_embedder_suits_the_language_unless_one_is_named(texts, named, expected):
    rows = [{"state": f"{text} ({n})", "labels": {"money": n % 2 == 0}} for text in texts for n in range(5)]
    sources = Sources(dataset_of(rows, {"money": MONEY}), LazyClient(embedder=named), "", [], None)
    titles = [source.title for source in sources.to_try(["embedder", "tuned"])]
    assert (titles[0], titles[-1]) == (expected, f"tuned {expected}")
