import pytest

from latpred.predictors import kernel_model


@pytest.fixture(autouse=True)
def supplements(monkeypatch):
    """They would double the time of a simulated profile, so only their own tests have them."""
    monkeypatch.setattr("latpred.profiler.collection._SUPPLEMENT_SHARE", 0)


@pytest.fixture
def few_trees(monkeypatch):
    """For tests of what the profiler does, not of its accuracy. Trees take half of its time."""
    monkeypatch.setitem(kernel_model._FOREST, "n_estimators", 2)
