"""Fixtures for all tests. No test touches the user's own profiles."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from latpred.device.connection import connect
from latpred.device.target import Target
from tests.command import latpred

SHARED = Path(__file__).resolve().parents[2] / "shared"
FROZEN = Path(__file__).parent / "frozen"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "latpred home"
    monkeypatch.setenv("LATPRED_HOME", str(folder))
    return folder


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        missing = pytest.fail if os.environ.get("LATPRED_REQUIRE_ALL") else pytest.skip
        missing("the shared folder of reference material is not beside the checkout")
    return SHARED


@pytest.fixture(scope="session")
def exported_models(shared, tmp_path_factory):
    """A folder of runnable files from real exporters."""
    folder = tmp_path_factory.mktemp("exported")
    subprocess.run([sys.executable, shared / "models" / "inflate.py", folder], check=True)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="session")
def profiling_run(tmp_path_factory):
    """One real `latpred profile` of this machine: its home, and what it printed."""
    folder = tmp_path_factory.mktemp("profiled")
    result = latpred("profile", "--device", "local", "--budget", "45s", "--json", home=folder)
    assert result.returncode == 0, result.stderr
    return folder, result


@pytest.fixture
def profiled(profiling_run, home):
    """The folder of a private copy of that profile."""
    shutil.copytree(profiling_run[0], home)
    return Target("local").folder


@pytest.fixture
def frozen_profile(home):
    """The folder of a stored profile of the simulated device, under the name `local`."""
    return shutil.copytree(FROZEN / "profile-1", Target("local").folder)


@pytest.fixture(scope="module")
def runner():
    with connect(Target("local")) as connected:
        yield connected
