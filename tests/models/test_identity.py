"""When two models are the same."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import pytest

from sayso import InvalidRequestError, SystemOneClient, fit
from sayso.client import LazyClient
from sayso.lm.prompts import formats
from sayso.util import files, tasks
from tests.support.tickets import MONEY, tickets

GOLDEN = Path(__file__).parents[1] / "golden"


def identity(model, **options):
    with LazyClient(model=model, **options) as client:
        return tasks.run(client.model.identity())


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


def flip_one_bit(folder):
    """Between the samples that format 1 took, and with the file's size and time as they were."""
    path = folder / "model.safetensors"
    before, data = path.stat(), bytearray(path.read_bytes())
    data[len(data) * 3 // 32] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_copy_is_the_same_model_until_one_bit_changes(tiny, copy):
    assert identity(copy) == identity(tiny)
    flip_one_bit(copy)
    assert identity(copy) != identity(tiny)


def test_a_fit_refuses_weights_with_one_bit_changed(copy, tmp_path):
    fit(tickets(20), {"money": MONEY}, tmp_path / "out", model=copy, features=["hidden"])
    flip_one_bit(copy)
    with pytest.raises(InvalidRequestError, match="have changed since the fit"):
        SystemOneClient(fitted=tmp_path / "out")


def test_it_follows_what_changes_answers_and_nothing_else(tiny, copy, monkeypatch):
    usual = identity(tiny, device="cpu")
    assert usual == identity(tiny, precision="float32", cache_bytes=0, step_tokens=7, confidence="jev")
    for options in [{"precision": "int8"}, {"prompt": "v1"}, {"reasoning": {}}, {"embedder": "org/other"}]:
        assert identity(tiny, device="cpu", **options) != usual
    (copy / "chat_template.jinja").write_text("{{ messages }}")
    assert identity(copy, device="cpu") != usual
    monkeypatch.setattr(formats, "WORDING_VERSION", 0)
    assert identity(tiny, device="cpu") != usual


def test_a_later_start_does_not_read_the_weights_again(copy, monkeypatch):
    first = identity(copy)
    files._remembered.cache_clear()  # As in a new process.
    monkeypatch.setattr(files, "file_digest", None)
    assert identity(copy) == first


def test_the_wording_has_a_new_version_whenever_a_golden_file_changes():
    """Add an entry for a new version, and never change an old one: stored answers and fits rely on it."""
    pinned = json.loads((GOLDEN / "versions.json").read_bytes())[str(formats.WORDING_VERSION)]
    texts = {path.name: path.read_text("utf-8") for path in GOLDEN.glob("*.txt")}
    assert {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()} == pinned
