import io
import os
import shutil
import sys
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from sayso import SystemOneClient, fit
from sayso.cli import main
from tests.support.llama_cpp import llama_server, write_gguf
from tests.support.models import SMOL, save_tiny_model
from tests.support.stub_servers import Stub
from tests.support.tickets import QUESTIONS, tickets

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"llama_cpp", "cluster"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.slow)
    # Its slow tests take longer than all the others together, so they should run beside those and not after them.
    items.sort(key=lambda item: item.path.name != "test_whole_loop.py")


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


@pytest.fixture(scope="session")
def lasting_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("lasting cache")


@pytest.fixture
def default_model(private_result_store, lasting_cache, monkeypatch):
    """Its int8 weights take minutes to make, so the tests share them."""
    monkeypatch.setenv("SAYSO_CACHE", str(lasting_cache))
    monkeypatch.delenv("SAYSO_MODEL", raising=False)


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    """A developer's own keys and URLs stay out of the tests."""
    for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_", "SAYSO_REMOTE_"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def serving():
    """Starts a stand-in for a server. Its `client` makes a sayso client for it."""
    with ExitStack() as stack:

        def start(kind=Stub, **script):
            stub = stack.enter_context(kind())
            stack.callback(stub.shutdown)
            vars(stub).update(script)
            stub.client = lambda **options: stack.enter_context(SystemOneClient(base_url=stub.url, **options))
            return stub

        yield start


@pytest.fixture(scope="session")
def llama_cpp(tmp_path_factory):
    """The base URL of a real llama.cpp server with SmolLM2-135M."""
    if not shutil.which("llama-server"):
        pytest.skip("needs llama.cpp's llama-server on the PATH")
    with llama_server(write_gguf(SMOL, tmp_path_factory.mktemp("gguf") / "smol.gguf"), "--ctx-size", 4096) as url:
        yield url


@pytest.fixture(scope="session")
def words_fit(tmp_path_factory):
    place = tmp_path_factory.mktemp("words")
    fit(tickets(60), QUESTIONS, place / "tickets.fit", features=["words"], store=place / "store")
    return place / "tickets.fit"
