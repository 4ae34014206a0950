import pytest
from hypothesis import HealthCheck, settings

from sayso import SystemOneClient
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
