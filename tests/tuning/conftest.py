import pytest

from keras_contrast import tuning


@pytest.fixture
def untrained(monkeypatch):
    """For the tests of which trials are run: they train nothing, and all score alike."""
    for kind in (tuning.ContrastiveNoiseHyperModel, tuning.DPSDHyperModel):
        monkeypatch.setattr(kind, "fit", lambda *args, **kwargs: 0.5)
