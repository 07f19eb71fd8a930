"""How the agent gets onto a device. Each module here is one way."""

from typing import Protocol


class Transport(Protocol):
    shares_files: bool  # whether the agent can open this machine's files

    def python_command(self, program: str) -> list[str]:
        """The command here that runs `python -c program` there, on its standard streams."""

    def means_connection_lost(self, status: int) -> bool:
        """Whether that command's exit status is the transport's own failure."""
