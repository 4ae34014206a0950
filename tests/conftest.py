import io
import sys

import pytest
from hypothesis import HealthCheck, settings

from sayso import SystemOneClient
from sayso.cli import main
from tests.models import SMOL, save_tiny_model

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def make_tiny(tmp_path_factory):
    return lambda *args, **kwargs: save_tiny_model(tmp_path_factory.mktemp("model"), *args, **kwargs)


@pytest.fixture(scope="session")
def tiny(make_tiny):
    return make_tiny()


@pytest.fixture(scope="session")
def client(tiny):
    with SystemOneClient(model=tiny, device="cpu") as client:
        yield client


@pytest.fixture(scope="session")
def smol():
    with SystemOneClient(model=SMOL, device="cpu") as client:
        yield client


@pytest.fixture
def sayso(tiny, monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder. Returns its exit status, stdout and stderr."""
    monkeypatch.setenv("SAYSO_MODEL", tiny)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["sayso", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        capsys.readouterr()
        with pytest.raises(SystemExit) as exited:
            main()
        return exited.value.code, *capsys.readouterr()

    return run


@pytest.fixture(autouse=True)
def private_result_store(monkeypatch, tmp_path):
    monkeypatch.setenv("SAYSO_CACHE", str(tmp_path / "cache"))
