"""sayso as users install it, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def built_wheel(folder):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def git_url(_):
    if not shutil.which("git") or not (ROOT / ".git").exists():
        pytest.skip("needs git and a clone")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_installed_copy_answers(source, tmp_path, tiny):
    site = tmp_path / "site"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, source(tmp_path))
    outside = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert run(sys.executable, "-c", "import sayso; print(sayso.__file__)", **outside).startswith(str(site))
    for shipped in ("py.typed", "evaluation/parts.html", "server/playground/main.js", "pages/static/editor.js"):
        assert (site / "sayso" / shipped).exists()
    assert list(site.glob("sayso/pages/static/lit-html-*/LICENSE"))
    answer = run(site / "bin" / "sayso", "ask", "Late", "--noul", "Urgent?", "--model", tiny, "--json", **outside)
    assert 0 < json.loads(answer)["answers"]["noul"]["noul"] < 1
