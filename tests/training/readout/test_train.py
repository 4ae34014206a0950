import json

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from sayso import InvalidRequestError, SystemOneClient
from sayso.lm.heads import unit_length
from sayso.models.local.reader import Runtime
from sayso.training.readout import regression
from sayso.training.readout.regression import Regression, Sample
from sayso.training.readout.train import train_readout
from sayso.training.readout.validation import assign_folds
from tests.support.samples import QUESTIONS as ALL_TYPES
from tests.support.samples import TICKET
from tests.support.tickets import QUESTIONS, tickets


@pytest.fixture
def data(tmp_path):
    folder = tmp_path / "data" / "tickets"
    folder.mkdir(parents=True)
    (folder / "train.jsonl").write_text("".join(json.dumps(row) + "\n" for row in tickets(12)))
    (folder / "test.jsonl").write_text("never read")
    (folder / "questions.json").write_text(json.dumps(QUESTIONS))
    return folder.parent


def test_the_command_writes_a_readout_and_reports_on_each_task(sayso, data, tiny):
    arguments = "train-readout", str(data), "-o", "mine.safetensors", "--characters", "300", "--skip", "generated/gates"
    status, out, err = sayso(*arguments)
    assert (status, "Reading cases" in err) == (0, True)
    assert all(text in out for text in ["tickets", "generated/policies", "skill", "Wrote mine.safetensors"])
    assert "generated/gates" not in out
    with SystemOneClient(model=tiny, readout="mine.safetensors") as client:
        assert client.system_one(TICKET, ALL_TYPES).answers.keys() == ALL_TYPES.keys()


def test_training_resumes_and_then_needs_no_model(data, tiny, tmp_path, monkeypatch):
    def interrupt(stage, done, total):
        if done > 10:
            raise KeyboardInterrupt

    def train(name, **options):
        return train_readout(data, tmp_path / name, model=tiny, characters=300, **options)

    with pytest.raises(KeyboardInterrupt):
        train("first", on_progress=interrupt)
    assert not (tmp_path / "first").exists()
    progress = []
    first = train("first", on_progress=lambda *step: progress.append(step))
    assert 10 < progress[0][1] < progress[0][2]
    monkeypatch.setattr(Runtime, "__init__", None)
    assert train("second").tasks == first.tasks
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_cases_that_are_too_long_are_passed_over(data, tiny, tmp_path):
    report = train_readout(data, tmp_path / "out", model=tiny, characters=300, max_prompt_tokens=110)
    assert report.unread_cases > 0 < report.tasks["tickets"].cases


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"skip": ["ticket"]}, "skip: there is no task 'ticket'.*'tickets'"),
        ({"twins": [["tickets", "x"]]}, "twins: there is no task 'x'"),
        ({"layers": [3]}, "layers: got 3.*from 1 to 2"),
        ({"characters": 0}, "characters: got 0"),
        ({"prompt": "v1"}, "prompt: this plays no part"),
    ],
)
def test_mistakes_are_refused(data, tiny, tmp_path, options, message):
    with pytest.raises(InvalidRequestError, match=message):
        train_readout(data, tmp_path / "out", model=tiny, **options)


def test_twins_share_a_fold():
    folds = assign_folds("abcdefgh", [["a", "h"], ["h", "c"], ["skipped"]])
    assert sorted(task for fold in folds for task in fold) == list("abcdefgh")
    assert any(fold >= {"a", "c", "h"} for fold in folds)
    assert len(folds) == 5


def random_states(*shape):
    return unit_length(np.random.default_rng(0).normal(size=shape).astype(np.float32))


def test_the_noul_head_is_a_logistic_regression_that_ignores_samples_of_no_weight():
    states = random_states(300, 1, 1, 1, 8)
    flat = states.reshape(300, 8)
    labels = flat[:, 0] + flat[::-1, 1] > 0.2
    head = Regression([Sample(own, [label]) for own, label in zip(states, labels, strict=True)]).fit(
        [1] * 200 + [0] * 100
    )
    scaled = (flat - flat.mean(axis=0)) / flat.std(axis=0) / 8**0.5
    reference = LogisticRegression(alpha=200 * regression._L2, tol=1e-8).fit(scaled[:200], labels[:200])
    assert head.logits(states[:, 0]) == pytest.approx(reference.decision_function(scaled), abs=0.02)


def test_the_option_head_learns_to_rank_lists_of_any_length():
    lists = [own[: 2 + number % 4] for number, own in enumerate(random_states(300, 5, 2, 1, 8))]
    samples = [Sample(own, own[:, 1, 0, 3] == own[:, 1, 0, 3].max()) for own in lists]
    head = Regression(samples[:200]).fit([1] * 200)
    assert sum(sample.is_right[np.argmax(head.logits(sample.hidden_states))] for sample in samples[200:]) > 90
