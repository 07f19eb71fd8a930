"""A device over the user's own `ssh`, with their config, keys and host-key checks.

One connection logs in, and every command shares it, so a password is asked for once at most. It
lasts while its input is open, so it ends with latpred even after a kill. On Windows, ssh
cannot share a connection, so each command logs in for itself and may ask for nothing.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from latpred.device.registry import Address, stored_address
from latpred.device.transports.ssh_failures import explain, is_refusal, is_wrong_key
from latpred.errors import ConnectionLostError, DeviceError, quoting
from latpred.scratch import ScratchFolder

_OWN_FAILURE = 255
_READY = "@latpred ready"
_LOGIN_TIMEOUT_S, _TYPING_TIMEOUT_S = 25, 300
_LONGEST_SOCKET_FOLDER = 50  # the system limits a socket's path, and ssh adds to it
_OPTIONS = (
    "ConnectTimeout=7",
    "ServerAliveInterval=5",
    "ServerAliveCountMax=3",
    "NumberOfPasswordPrompts=1",
    "LogLevel=ERROR",  # or a banner could be taken for an error
    # Settings for a user's own sessions, which would get in the way.
    "RequestTTY=no",
    "RemoteCommand=none",
    "ClearAllForwardings=yes",
    "ControlPersist=no",
)
# More such settings, which OpenSSH rejects before 8.7. IgnoreUnknown would replace the user's own.
_NEWER_OPTIONS = ("StdinNull=no", "SessionType=default", "ForkAfterAuthentication=no")
_KEY_NEEDED = (
    "On Windows, ssh cannot share a login, so latpred needs a key that asks for nothing. Add "
    "yours to the device's ~/.ssh/authorized_keys and to ssh-agent (ssh-add), or run latpred in "
    "WSL, where a password works."
)


class SshConnection:
    def __init__(self, device: str, address: Address, may_ask: bool = True) -> None:
        """Set up the connection. `may_ask` lets ssh prompt, as for a password."""
        if shutil.which("ssh") is None:
            raise DeviceError("There is no `ssh` program here. Install the OpenSSH client.")
        self.device, self._address = device, address
        client = subprocess.run(
            ["ssh", *_flags(*_NEWER_OPTIONS), "-V"], stdin=subprocess.DEVNULL, capture_output=True
        )
        self._options = _OPTIONS + (() if client.returncode else _NEWER_OPTIONS)
        # Windows' ssh can also be run from WSL.
        shares_login = sys.platform != "win32" and b"for_Windows" not in client.stderr
        self._folder = _socket_folder() if shares_login else None
        self._socket = Path(self._folder.name, "ssh") if self._folder else None
        self._master: subprocess.Popen[bytes] | None = None
        try:
            if (failure := self._log_in(may_ask and shares_login)) is not None:
                if not shares_login and is_wrong_key(failure):
                    message = f"Cannot log in to '{device}'. {_KEY_NEEDED}"
                    raise DeviceError(quoting(message, "ssh", failure.rpartition("\n")[2]))
                is_guess = str(address.host).lower() == device and stored_address(device) is None
                raise DeviceError(explain(device, self.by_hand, failure, is_guess))
        except BaseException:
            self.close()
            raise

    @property
    def by_hand(self) -> str:
        """The command with which the user logs in."""
        return shlex.join(["ssh", *self._route(), str(self._address.host)])

    def close(self) -> None:
        self._end_master()
        if self._folder:
            self._folder.cleanup()

    def command(self, shell_text: str) -> list[str]:
        """It logs in again if it has to, but never asks for anything."""
        dropped = self._master is None or self._master.poll() is not None
        if dropped and (failure := self._log_in(may_ask=False)) is not None:
            if is_refusal(failure):
                raise DeviceError(
                    f"The connection to '{self.device}' dropped, and it does not let latpred back "
                    "in without asking you. The measurements so far are kept: run the same command "
                    f"to resume. A key (ssh-copy-id) avoids this. ssh said: {failure}"
                )
            raise ConnectionLostError(failure.rpartition("\n")[2])
        return self._ssh(shell_text, "ControlMaster=no", "BatchMode=yes")

    def run_script(self, script: str, timeout_s: float) -> tuple[int, str]:
        """Its status and all that it printed. Any login shell can start `sh`.

        The script's descriptor 3 stays open and silent for as long as latpred waits for it.
        """
        source, held = os.pipe()
        try:
            os.write(held, f"{{\n{script}\n}} 3<&0 </dev/null; exit\n".encode())
            done = subprocess.run(
                self.command("sh -s"),
                stdin=source,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            raise DeviceError(
                f"'{self.device}' gave no answer in {timeout_s:.0f} s. Check it: {self.by_hand}"
            ) from None
        finally:
            os.close(source)
            os.close(held)
        if done.returncode == _OWN_FAILURE:
            raise DeviceError(f"The connection to '{self.device}' dropped. Run this again.")
        return done.returncode, done.stdout.decode(errors="replace")

    def _route(self) -> list[str]:
        config, port = self._address.ssh_config, self._address.port
        return [*(["-F", config] if config else []), *(["-p", str(port)] if port else [])]

    def _ssh(self, shell_text: str, *options: str) -> list[str]:
        flags = _flags(*options, *self._options, f"ControlPath={self._socket or 'none'}")
        return ["ssh", *self._route(), *flags, "--", str(self._address.host), shell_text]

    def _log_in(self, may_ask: bool) -> str | None:
        """What ssh said, if it failed."""
        self._end_master()
        if self._socket:
            self._socket.unlink(missing_ok=True)
        sharing = f"ControlMaster={'yes' if self._socket else 'no'}"
        options = [sharing, *([] if may_ask else ["BatchMode=yes"])]
        command = self._ssh(f"echo {_READY}; exec cat >/dev/null", *options)
        with tempfile.TemporaryFile() as log:
            pipe = subprocess.PIPE
            master = self._master = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log)
            patience_s = _TYPING_TIMEOUT_S if may_ask and _has_terminal() else _LOGIN_TIMEOUT_S
            watchdog = threading.Timer(patience_s, master.kill)
            watchdog.daemon = True
            watchdog.start()
            try:
                if any(line.rstrip().endswith(_READY.encode()) for line in master.stdout or ()):
                    return None
                master.wait()
            finally:
                watchdog.cancel()
            log.seek(0)
            said = log.read(8000).decode(errors="replace").replace("\r", "").strip()
        return said or "the login ended, or its shell ran no command"

    def _end_master(self) -> None:
        master, self._master = self._master, None
        if master is not None:
            master.terminate()
            with suppress(OSError), master:  # closes the pipes, and waits
                pass


def _flags(*options: str) -> list[str]:
    return [word for option in options for word in ("-o", option)]


def _socket_folder() -> ScratchFolder:
    usual = tempfile.gettempdir()
    suits = len(usual) <= _LONGEST_SOCKET_FOLDER and usual.replace("/", "").isalnum()
    return ScratchFolder(usual if suits else "/tmp")


def _has_terminal() -> bool:
    try:
        Path("/dev/tty").open("rb").close()
    except OSError:
        return False
    return True


class SshTransport:
    shares_files = False

    def __init__(self, connection: SshConnection, python: str) -> None:
        """Use an open connection."""
        self._connection, self._python = connection, python

    def python_command(self, program: str) -> list[str]:
        """The command here that runs a program on the device."""
        return self._connection.command(shlex.join(["exec", self._python, "-c", program]))

    def means_connection_lost(self, status: int) -> bool:
        """Whether the transport itself failed."""
        return status == _OWN_FAILURE
