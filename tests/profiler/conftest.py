import pytest


@pytest.fixture(autouse=True)
def supplements(monkeypatch):
    """They would double the time of a simulated profile, so only their own tests have them."""
    monkeypatch.setattr("latpred.profiler.collection._SUPPLEMENT_SHARE", 0)
