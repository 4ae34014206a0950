"""What differs on Windows, simulated."""

import json
import ntpath
import os
from types import SimpleNamespace

import pytest


@pytest.mark.parametrize("state", ["*", "It costs $$", "$HOME and %HOME%", "~"])
def test_a_state_is_not_expanded(sayso, monkeypatch, tmp_path, state):
    (tmp_path / "a file").touch()
    monkeypatch.setattr("typer.core.os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr("os.path.expandvars", ntpath.expandvars)
    status, shown, _ = sayso("ask", state, "--noul", "Is it urgent?", "--json", "--diagnostics")
    assert status == 0
    assert f"Text: {state}\n" in json.loads(shown)["x_diagnostics"]["noul"][0]["prompt"]
