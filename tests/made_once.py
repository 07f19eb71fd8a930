"""Costly files that all of a test run's workers share."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

_VARIABLE = "LATPRED_TESTS_FOLDER"


def make_common_folder(config):
    """The first process makes it, and the workers that it starts find it in their environment."""
    if _VARIABLE not in os.environ:
        folder = TemporaryDirectory(prefix="tests-of-latpred-")
        config.add_cleanup(folder.cleanup)
        os.environ[_VARIABLE] = folder.name


def made_once(name, fill):
    """A folder that `fill` has filled, in this worker or in another. Nobody may change it."""
    folder = Path(os.environ[_VARIABLE], name)
    with FileLock(folder.with_suffix(".lock")):
        if not (done := folder.with_suffix(".done")).exists():
            folder.mkdir()  # which also keeps a second worker from repeating a failure
            fill(folder)
            done.touch()
    return folder
