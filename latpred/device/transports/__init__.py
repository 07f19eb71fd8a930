"""How the agent gets onto a device. Each module here is one way."""

from contextlib import AbstractContextManager
from pathlib import Path
from subprocess import Popen
from typing import IO, Protocol


class Transport(Protocol):
    def start_agent(self, zipapp: bytes, log: IO[bytes]) -> AbstractContextManager[Popen[bytes]]:
        """A process whose standard streams are the agent's. Nothing of it outlives the context."""

    def path_on_device(self, path: Path) -> str:
        """Where the agent finds a model file."""
