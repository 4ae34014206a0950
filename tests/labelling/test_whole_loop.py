"""Three rounds of label, review and fit, on rows whose true error is known and of which 45% are ambiguous."""

import string
from random import Random
from statistics import fmean

import numpy as np
import pytest

from sayso import Review, SystemOneClient, fit, label
from sayso.models.encoders import batching
from sayso.models.encoders.specs import EmbedderFeatures
from sayso.training import fit as fitting
from sayso.training.sources import SMALL_EMBEDDER
from tests.support.keywords import Keywords
from tests.support.labelling import read_csv, write_csv, write_states

BOUND = 0.1
AMBIGUOUS = 0.45
NOISE = 0.01
ROWS = 800


class AlwaysFamiliar:
    """In the embedder's place, so that its guard hides no mistake, and a round takes a second."""

    def prepare(self, text):
        return text[:1]

    def compute(self, prepared):
        return [np.ones(1, np.float32)] * len(prepared)


@pytest.fixture(autouse=True)
def quick_fits(monkeypatch):
    usual = batching.open_encoder

    def open_encoder(spec, settings):
        return AlwaysFamiliar() if isinstance(spec, EmbedderFeatures) else usual(spec, settings)

    monkeypatch.setattr(batching, "open_encoder", open_encoder)
    monkeypatch.setattr(fitting, "render_report", lambda *_: "")


def population(random, cues):
    """By state, each question's chance of yes. A clear state has a cue for each, and an ambiguous one has none."""
    chances = {}
    for _ in range(ROWS):
        says = {key: random.random() < 0.5 for key in cues} if random.random() > AMBIGUOUS else {}
        words = [cues[key][yes] for key, yes in says.items()] + ["".join(random.choices(string.ascii_lowercase, k=4))]
        chances[" ".join(words)] = {key: abs(says[key] - NOISE) if says else 0.5 for key in cues}
    return chances


def true_errors(folder, chances):
    """For each question, the chance that an accepted answer about a new state is wrong, or None if none is accepted."""
    errors = {}
    with SystemOneClient(fitted=folder) as client:
        for chance, response in zip(chances.values(), client.system_one_many(list(chances)), strict=True):
            for key, answer in response.nouls.items():
                errors.setdefault(key, []).extend([abs((answer.noul >= 0.5) - chance[key])] * answer.accepted)
    return [fmean(own) if own else None for own in errors.values()]


def three_rounds(seed, count, place):
    random = Random(seed)
    cues = dict(list({"a": ("OFF", "PRO"), "b": ("DIM", "LIT"), "c": ("SAD", "JOY")}.items())[:count])
    questions = {key: {"type": "noul", "instructions": key} for key in cues}
    chances, new_states = population(random, cues), population(random, cues)
    truth = {state: {key: random.random() < own[key] for key in cues} for state, own in chances.items()}
    data, store = write_states(place / "in.csv", truth), place / "store"
    answerer, checked = {"model": Keywords({"true": ["PRO"], "false": ["OFF"]})}, []
    for number in range(3):
        review, folder = Review(place / f"review-{number}.csv"), place / f"{number}.fit"
        label(data, questions, place / "out.csv", review=review, store=store, **answerer)
        checked += [row | truth[row["state: state"]] | {"read": "yes"} for row in read_csv(review.path)]
        write_csv(place / "checked.csv", checked)
        options = {"features": ["words"], "embedder": SMALL_EMBEDDER, "max_error": BOUND, "store": store}
        fit(place / "checked.csv", questions, folder, **options)
        yield true_errors(folder, new_states)
        answerer = {"fitted": folder}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("seeds", [2, pytest.param(200, marks=pytest.mark.slow)])
def test_the_bound_holds_in_every_round(seeds, count, tmp_path_factory):
    runs = [list(three_rounds(seed, count, tmp_path_factory.mktemp("loop"))) for seed in range(seeds)]
    exceeded = [sum(any((error or 0) > BOUND for error in run[number]) for run in runs) for number in range(3)]
    certified = sum(any(None not in errors for errors in run) for run in runs)
    print(f"{count} questions: exceeded in {exceeded} of {seeds} seeds by round; {certified} certified")
    assert max(exceeded) <= 0.05 * seeds
    assert certified >= 0.8 * seeds
