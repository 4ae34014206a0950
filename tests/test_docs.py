"""The examples in the README and the manual run as printed, with a small model as the default."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from sayso.cli import main
from tests.models import SMOL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("sayso ")]


@pytest.fixture(autouse=True)
def like_a_clone(monkeypatch, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAYSO_MODEL", SMOL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, capsys):
    exec("\n".join(blocks(page, "python")), {"__name__": "__main__"})
    assert capsys.readouterr().out


DEMO = re.findall(r"\$\(BIN\)/(sayso .*)", (ROOT / "Makefile").read_text())


@pytest.mark.parametrize("command", sorted({*DEMO, *(line for page in PAGES for line in commands(page))}))
def test_commands(command, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", shlex.split(command, comments=True))
    with pytest.raises(SystemExit) as exited:
        main()
    assert exited.value.code == 0
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
