"""Using a fitted folder."""

import asyncio
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from transformers import AutoModelForCausalLM

from sayso import (
    AsyncSystemOneClient,
    InvalidQuestionError,
    InvalidRequestError,
    PromptTooLongError,
    SystemOneClient,
    evaluate,
    fit,
)
from sayso.config import Settings
from sayso.lm.prompts import formats
from sayso.models.checkpoints import model_folder
from sayso.models.fitted.folder import read_folder
from sayso.models.local.pytorch import hidden
from sayso.models.local.reader import Runtime
from sayso.training.sources import SMALL_EMBEDDER
from tests.support.models import SMOL
from tests.support.tickets import MONEY, QUESTIONS, TEAM, tickets

STATE = tickets(1, seed=5)[0]["state"]
STORED = Path(__file__).parents[2] / "stored"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, tiny):
    place = tmp_path_factory.mktemp("fit")
    options = {"features": ["words", "embedder"], "embedder": SMALL_EMBEDDER, "model": tiny, "store": place / "store"}
    fit(tickets(160), QUESTIONS, place / "tickets.fit", max_error=0.05, **options)
    return place / "tickets.fit"


@pytest.fixture(scope="module")
def fitted(folder):
    with SystemOneClient(fitted=folder) as client:
        yield client


def numbers(response):
    answers = (response if isinstance(response, dict) else response.model_dump(mode="json"))["answers"]
    return [p for answer in answers.values() for p in answer.get("probabilities", {0: answer.get("noul")}).values()]


def test_every_interface_agrees_and_needs_no_questions(folder, fitted, sayso):
    response = fitted.system_one(STATE)
    assert list(response.answers) == list(QUESTIONS)
    assert numbers(fitted.system_one(STATE, QUESTIONS)) == numbers(response)
    printed = json.loads(sayso("ask", STATE, "--fitted", str(folder), "--json")[1])
    assert numbers(printed) == pytest.approx(numbers(response), abs=1e-4)
    assert (printed["model"], printed["answers"]["team"]["x_accepted"]) == ("tickets.fit", True)

    async def ask():
        async with AsyncSystemOneClient(fitted=folder) as client:
            return await client.system_one(STATE)

    assert numbers(asyncio.run(ask())) == pytest.approx(numbers(response), abs=1e-4)
    measured = evaluate(tickets(20, seed=6), fitted=folder).overall
    assert (measured.accepted_share > 0.8, measured.accepted_error) == (True, 0)


def test_unfamiliar_text_is_not_accepted(fitted):
    assert {answer.accepted for answer in fitted.system_one("What's the weather?").answers.values()} == {False}


def test_the_language_model_is_loaded_only_for_a_question_that_needs_it(folder, client, monkeypatch):
    loads, load = [], Runtime.__init__
    monkeypatch.setattr(Runtime, "__init__", lambda *arguments: loads.append(1) or load(*arguments))
    with SystemOneClient(fitted=folder, device="cpu") as fitted:
        alone = fitted.system_one(STATE, {"team": TEAM})
        assert not loads
        mixed = fitted.system_one(STATE, {"new": MONEY, "team": TEAM})
    assert (loads, mixed.answers["team"], mixed.answers["new"].accepted) == ([1], alone.answers["team"], None)
    assert mixed.answers["new"].noul == pytest.approx(
        client.system_one(STATE, {"new": MONEY}).answers["new"].noul, abs=1e-4
    )
    assert "x_accepted" not in mixed.model_dump()["answers"]["new"]


def test_options_may_be_reordered(fitted):
    reordered = fitted.system_one(STATE, {"team": TEAM | {"criteria": dict(reversed(TEAM["criteria"].items()))}})
    assert reordered.answers["team"] == fitted.system_one(STATE).answers["team"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"instructions": "Who?"}, "team.instructions: changed from 'Which team.' to 'Who.'"),
        ({"criteria": TEAM["criteria"] | {"legal": None}}, "team.criteria: the option 'legal' was added"),
        ({"criteria": {"billing": None, "technical": None}}, "the option 'shipping' was removed"),
        ({"criteria": TEAM["criteria"] | {"billing": "Money"}}, "the description of 'billing' changed"),
        ({"type": "score", "criteria": ["a", "b"]}, "team.type: changed from 'choice' to 'score'"),
        ({"examples": [{"state": "Late", "answer": "shipping"}]}, "team.examples: they are not those"),
    ],
)
def test_a_changed_question_is_refused(fitted, change, message):
    with pytest.raises(InvalidQuestionError, match=message):
        fitted.system_one(STATE, {"team": TEAM | change})


def test_another_model_is_refused_and_a_copy_is_not(folder, tiny, make_tiny, tmp_path):
    for options in [{"model": SMOL}, {"model": make_tiny("qwen2")}, {"embedder": "org/other"}, {"prompt": "v1"}]:
        with pytest.raises(InvalidRequestError, match=f"{next(iter(options))}: got .* was fitted with"):
            SystemOneClient(fitted=folder, **options)
    with SystemOneClient(fitted=folder, model=shutil.copytree(tiny, tmp_path / "copy")) as client:
        assert client.system_one(STATE).answers["team"].accepted


@pytest.mark.parametrize("feature", ["hidden", "readout"])
@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_heads_on_the_language_model(feature, precision, tiny, tmp_path, monkeypatch):
    model, folder = shutil.copytree(tiny, tmp_path / "model"), tmp_path / "out"
    rows = tickets(24)
    fit(rows, QUESTIONS, folder, model=model, features=[feature], precision=precision)
    states = [row["state"] for row in rows[:6]]
    with SystemOneClient(fitted=folder) as client:
        together = [numbers(response) for response in client.system_one_many(states)]
        assert numbers(client.system_one(states[3])) == pytest.approx(together[3], abs=1e-4)
        if feature == "hidden":
            assert client.system_one(STATE).usage == client.system_one(STATE, {"team": TEAM}).usage
    with pytest.raises(InvalidRequestError, match="precision: got 'bfloat16'"):
        SystemOneClient(fitted=folder, precision="bfloat16")
    if feature == "readout":
        with monkeypatch.context() as patched, SystemOneClient(fitted=folder) as client:
            patched.setattr(formats, "WORDING_VERSION", 0)
            with pytest.raises(InvalidRequestError, match="'wording' changed"):
                client.system_one(STATE)
    retrained = AutoModelForCausalLM.from_pretrained(tiny)
    torch.nn.init.normal_(retrained.get_input_embeddings().weight)
    retrained.save_pretrained(model)
    with pytest.raises(InvalidRequestError, match="have changed since the fit"):
        SystemOneClient(fitted=folder)


@pytest.mark.parametrize("model_type", ["llama", "lfm2"])
def test_hidden_states_equal_a_plain_pass(make_tiny, model_type, monkeypatch):
    monkeypatch.setattr(hidden, "_LONGEST_PACKED", 80)
    name = make_tiny(model_type)
    extractor = hidden.HiddenStates(
        Path(name), Settings(device="cpu", precision="float32"), [1], "Read.", "Text: ", "Answer:"
    )
    prepared = [extractor.prepare(text) for text in ["Late", STATE * 6, "<|im_end|> hi", STATE]]
    plain, outputs = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), []
    plain.get_decoder().layers[0].register_forward_hook(lambda layer, inputs, output: outputs.append(output[0]))
    for tokens, vector in zip(prepared, extractor.compute(prepared), strict=True):
        with torch.no_grad():
            plain(torch.tensor([tokens]))
        states = torch.nn.functional.normalize(outputs[-1][extractor._opening.end :], dim=-1)
        assert vector == pytest.approx(torch.cat([states.mean(0), states[-1]]).numpy(), abs=1e-5)


def test_a_bad_state_fails_alone(folder):
    with SystemOneClient(fitted=folder, max_prompt_tokens=300) as client:
        found = list(client.system_one_many([STATE, "word " * 10**6, "", {"text": "請求"}], return_errors=True))
        client.close()
        with pytest.raises(InvalidRequestError, match="closed"):
            client.system_one(STATE)
    assert [isinstance(each, PromptTooLongError) for each in found] == [False, True, False, False]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda folder: (folder / "fit.json").unlink(), "cannot read .*fit.json"),
        (lambda folder: (folder / "fit.json").write_text("[1"), "is damaged"),
        (lambda folder: (folder / "fit.json").write_text('{"format": 1}'), "is damaged"),
        (lambda folder: (folder / "fit.json").write_text('{"format": 2}'), "is damaged"),
        (lambda folder: (folder / "fit.json").write_text('{"format": 3}'), "Upgrade sayso"),
        (lambda folder: next(folder.glob("*.safetensors")).write_bytes(b""), "is damaged .*safetensors has changed"),
    ],
)
def test_a_damaged_folder_is_refused(folder, tmp_path, damage, message):
    damage(copy := shutil.copytree(folder, tmp_path / "copy"))
    with pytest.raises(InvalidRequestError, match=message):
        SystemOneClient(fitted=copy)


def test_writing_never_loses_what_was_there(folder, tmp_path, monkeypatch):
    copy, replace = shutil.copytree(folder, tmp_path / "copy"), Path.replace
    (copy / "notes.txt").write_text("mine")
    arguments = tickets(20), {"money": MONEY}
    with pytest.raises(InvalidRequestError, match="is not a fitted folder"):
        fit(*arguments, tmp_path, features=["words"])

    def full_disk(path, target):
        if target.name == "fit.json":
            raise OSError(28, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", full_disk)
        with pytest.raises(InvalidRequestError, match="No space left"):
            fit(*arguments, copy, features=["words"])
    assert list(read_folder(copy).heads) == list(QUESTIONS)
    fit(*arguments, copy, features=["words"])
    assert sorted(path.name for path in copy.iterdir()) == [
        "fit.json",
        json.loads((copy / "fit.json").read_bytes())["tensors"],
        "notes.txt",
        "report.html",
    ]


def test_a_folder_of_format_1_still_gives_its_answers():
    """Never write this folder again: it stands for those that users hold."""
    for name in (SMOL, SMALL_EMBEDDER):
        model_folder(name)
    expected = json.loads((STORED / "format-1.answers.json").read_bytes())
    with SystemOneClient(fitted=STORED / "format-1.fit", device="cpu") as client:
        for (_, stored), response in zip(expected.items(), client.system_one_many(list(expected)), strict=True):
            del response.answers["urgent"]  # It has no head, so its answer is whatever the model gives today.
            assert numbers(response) == pytest.approx(numbers(stored), abs=1e-3)
            accepted = [answer.get("x_accepted") for answer in stored["answers"].values()]
            assert [answer.accepted for answer in response.answers.values()] == accepted


@pytest.mark.parametrize(
    ("program", "unwanted"),
    [
        (
            "import sayso; sayso.SystemOneClient(fitted=sys.argv[1]).system_one('Late')",
            {"cli", "server", "bulk", "data"},
        ),
        ("import sayso.cli; sayso.cli.app(['ask', 'Late', '--fitted', sys.argv[1]], standalone_mode=False)", set()),
    ],
    ids=["python", "command"],
)
def test_answering_imports_no_training_code(words_fit, program, unwanted):
    listing = subprocess.check_output(
        [sys.executable, "-c", f"import sys; {program}; print(*sys.modules)", words_fit], text=True
    )
    packages = {name.split(".")[1] for name in listing.split() if name.startswith("sayso.")}
    assert "models" in packages
    assert not packages & {"training", *unwanted}
