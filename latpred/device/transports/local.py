"""This machine: the agent is a child process."""

import os
import shutil
import sys
from pathlib import Path

from latpred.errors import DeviceError


def local_python(given: str) -> str:
    """The path of an interpreter on this machine."""
    found = shutil.which(os.path.expanduser(given))  # noqa: PTH111  (pathlib raises on `~nobody`)
    if found is None:
        raise DeviceError(
            f"There is no Python at '{given}'. Give --python the path of a Python program."
        )
    return str(Path(found).absolute())


class LocalTransport:
    shares_files = True

    def __init__(self, python: str | None = None) -> None:
        """Choose the interpreter."""
        self._python = local_python(python) if python else sys.executable

    def python_command(self, program: str) -> list[str]:
        """The command here that runs a program on the device."""
        return [self._python, "-c", program]

    def means_connection_lost(self, status: int) -> bool:
        """Whether the transport itself failed."""
        return False
