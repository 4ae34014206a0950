import pytest

from sayso.models.encoders import batching
from sayso.models.encoders.specs import EmbedderFeatures
from tests.support.reviews import TICKETS, BagOfWords, write_tickets


@pytest.fixture(autouse=True)
def quick_embedder(monkeypatch):
    real = batching.open_encoder

    def open_encoder(spec, settings):
        return BagOfWords() if isinstance(spec, EmbedderFeatures) else real(spec, settings)

    monkeypatch.setattr(batching, "open_encoder", open_encoder)


@pytest.fixture
def no_charts(monkeypatch):
    """They take longer than the fit."""
    monkeypatch.setattr("sayso.training.fit.render_report", lambda *_: "report")


@pytest.fixture
def inbox(tmp_path):
    return write_tickets(tmp_path / "inbox.csv", TICKETS[:300])
