"""This machine: the agent is a child process."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO


class LocalTransport:
    @contextmanager
    def start_agent(self, zipapp: bytes, log: IO[bytes]) -> Iterator[subprocess.Popen[bytes]]:
        with tempfile.TemporaryDirectory(prefix="latpred-", ignore_cleanup_errors=True) as folder:
            program = Path(folder) / "agent.pyz"
            program.write_bytes(zipapp)
            process = subprocess.Popen(
                [sys.executable, program, folder],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # NumPy's idle threads spin
                start_new_session=True,  # Ctrl-C is for latpred, which then ends the agent
            )
            try:
                yield process
            finally:
                process.kill()
                with suppress(OSError), process:  # closes the pipes, which may be broken
                    pass

    def path_on_device(self, path: Path) -> str:
        return str(path.absolute())
