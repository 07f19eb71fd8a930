"""The user's own `adb`, for one phone."""

import re
import shutil
import subprocess
import time
from pathlib import Path

from latpred.errors import DeviceError, MeasurementTimeoutError

_BRIEF_S, _PUSH_TIMEOUT_S = 20, 600
_RETRY_PAUSES_S = (0.5, 2, 5)
_DONE = "@latpred done"
_STATES = {
    "unauthorized|authorizing": (
        "has not authorised this computer. Unlock it, and accept the prompt to allow USB debugging."
    ),
    "no permissions|insufficient permissions": (
        "may not be opened by your user. Join the group plugdev, or add its udev rule."
    ),
    "offline": "is offline. Plug it in again, or run `adb reconnect`.",
    "not found|no devices": (
        "is not connected. Plug it in, turn on USB debugging, and find its serial number with "
        "`adb devices`. Over Wi-Fi, run `adb connect ADDRESS` first."
    ),
}


class Adb:
    def __init__(self, serial: str) -> None:
        """Reach a phone."""
        if shutil.which("adb") is None:
            raise DeviceError(
                "There is no `adb` program here. Install Android's platform tools "
                "(sudo apt install adb)."
            )
        self.serial = serial
        if (problem := self._problem()) is not None:
            raise DeviceError(problem)

    def shell(self, script: str, timeout_s: float = _BRIEF_S) -> str:
        """All that it printed. An old phone reports no status, so a mark shows that it ended."""
        # A new phone sends errors on a stream of their own, which may arrive after the mark.
        printed = self._persist(["shell", f"exec 2>&1; {script}; echo {_DONE}"], timeout_s, _DONE)
        return printed.rpartition(_DONE)[0]

    def push(self, source: Path, destination: str) -> None:
        """Copy a file to the phone."""
        self._persist(["push", str(source.absolute()), destination], _PUSH_TIMEOUT_S, "")

    def _persist(self, arguments: list[str], timeout_s: float, mark: str) -> str:
        for pause_s in (*_RETRY_PAUSES_S, 0):
            status, printed = self._run(arguments, timeout_s)
            if "No space left" in printed:
                raise DeviceError(
                    f"The storage of phone {self.serial} is full. Free some, then run this again."
                )
            if not status and mark in printed:
                return printed
            time.sleep(pause_s)
        cause = self._problem() or f"adb failed on phone {self.serial}: {printed.strip()[-300:]}."
        raise DeviceError(
            f"{cause} The measurements so far are kept: run the same command to resume."
        )

    def _problem(self) -> str | None:
        try:
            status, printed = self._run(["get-state"], _BRIEF_S)
        except MeasurementTimeoutError:
            return "adb gives no answer. Run `adb kill-server`, then try again."
        if not status and "device" in printed.split():
            return None
        known = (text for sign, text in _STATES.items() if re.search(sign, printed))
        return f"Phone {self.serial} {next(known, f'is not ready: {printed.strip()[-300:]}.')}"

    def _run(self, arguments: list[str], timeout_s: float) -> tuple[int, str]:
        try:
            done = subprocess.run(
                ["adb", "-s", self.serial, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise MeasurementTimeoutError(
                f"the phone gave no answer in {timeout_s:.3g} s"
            ) from None
        return done.returncode, done.stdout.decode(errors="replace").replace("\r", "")
