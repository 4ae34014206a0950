"""The examples in the README and the manual run as printed, with a small model as the default."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from sayso.cli import main
from tests.support.models import SMOL
from tests.support.servers import sayso_server, serve_command, wait_for

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SERVER_URL = "http://127.0.0.1:8000"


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
    code = "\n".join(blocks(page, "python"))
    with ExitStack() as servers:
        if SERVER_URL in code:
            code = code.replace(SERVER_URL, servers.enter_context(sayso_server(SMOL)).url)
        exec(code, {"__name__": "__main__"})
    assert capsys.readouterr().out


DEMO = re.findall(r"\$\(BIN\)/(sayso .*)", (ROOT / "Makefile").read_text())
COMMANDS = {*DEMO, *(line for page in PAGES for line in commands(page))}
SERVING = {" ".join(shlex.split(line, comments=True)) for line in COMMANDS if line.startswith("sayso serve")}


@pytest.mark.parametrize("command", sorted(SERVING))
def test_serving_commands(command):
    with serve_command(*command.split()[2:]) as (_, http):
        wait_for(lambda: http.get("/health").status_code == 200)
        curls = [block for page in PAGES for block in blocks(page, "sh") if block.startswith(f"curl {SERVER_URL}")]
        for curl in curls if command == "sayso serve" and shutil.which("curl") else []:
            assert json.loads(subprocess.check_output(curl.replace(SERVER_URL, http.url), shell=True))["answers"]


SCRIPTS = {"Makefile": DEMO} | {
    page.name: [line for line in commands(page) if not line.startswith("sayso serve")] for page in PAGES
}


@pytest.mark.parametrize("name", [name for name, script in SCRIPTS.items() if script])
def test_commands_in_their_order(name, monkeypatch, capsys):
    for command in SCRIPTS[name]:
        monkeypatch.setattr(sys, "argv", shlex.split(command, comments=True))
        with pytest.raises(SystemExit) as exited:
            main()
        assert exited.value.code == 0, command
        assert any(capsys.readouterr()), command


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
