"""A real sshd on the loopback interface, with throw-away keys, a home and a config of its own."""

import getpass
import os
import shlex
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

SSHD = shutil.which("sshd", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
ALIAS = "board"


def make_key(path: Path, passphrase: str = "") -> str:
    """The public half."""
    path.unlink(missing_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path.with_name(f"{path.name}.pub").read_text()


def free_port() -> int:
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


class LoopbackSsh:
    """Its logins run `profile`, and find only a few tools and whatever is put in `bin`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.port = folder, free_port()
        self.home, self.bin, self.temporary = (folder / name for name in ("home", "bin", "tmp"))
        self.profile, self.config = folder / "profile", folder / "ssh config"
        for made in (self.home, self.bin, self.temporary):
            made.mkdir(parents=True)
        for tool in ("sh", "cat", "rm", "uname"):
            (self.bin / tool).symlink_to(str(shutil.which(tool)))
        self.profile.touch()
        (folder / "authorized").write_text(make_key(folder / "key"))
        (folder / "known").write_text(f"[127.0.0.1]:{self.port} {make_key(folder / 'host')}")
        self._write_configs()
        self.start()

    def _write_configs(self) -> None:
        folder = self.folder
        places = {"HOME": self.home, "PATH": self.bin, "TMPDIR": self.temporary}
        (folder / "session").write_text(
            "".join(f"export {name}={shlex.quote(str(path))}\n" for name, path in places.items())
            + f'cd; . {shlex.quote(str(self.profile))}\nexec sh -c "$SSH_ORIGINAL_COMMAND"\n'
        )
        (folder / "banner").write_text("Permission denied (to strangers).\n")
        (folder / "sshd_config").write_text(
            f'ListenAddress 127.0.0.1:{self.port}\nHostKey "{folder}/host"\nPidFile none\n'
            f'AuthorizedKeysFile "{folder}/authorized"\nBanner "{folder}/banner"\n'
            "StrictModes no\nUsePAM no\nUseDNS no\nPasswordAuthentication no\nPermitUserRC no\n"
            f'KbdInteractiveAuthentication no\nSetEnv "HOME={self.home}"\n'
            f"ForceCommand exec /bin/sh {shlex.quote(str(folder / 'session'))}\n"
        )
        # Every name leads here, so that no other host is ever looked up.
        self.config.write_text(
            f"Host *\n  HostName 127.0.0.1\n  Port {self.port}\n  User {getpass.getuser()}\n"
            f'  IdentityFile "{folder}/key"\n  IdentitiesOnly yes\n  IdentityAgent none\n'
            f'  UserKnownHostsFile "{folder}/known"\n  GlobalKnownHostsFile /dev/null\n'
            "  StrictHostKeyChecking yes\n"
        )

    def add_program(self, name: str, script: str) -> Path:
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)
        return self.bin / name

    def start(self) -> None:
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        command = [str(SSHD), "-D", "-f", self.folder / "sshd_config", "-E", self.folder / "log"]
        self._server = subprocess.Popen(list(map(str, command)))
        while self._server.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.02)
        raise RuntimeError(f"sshd did not start: {(self.folder / 'log').read_text()}")

    def drop_connections(self) -> None:
        parents = {self._server.pid}
        for _ in range(3):  # a connection has a monitor, and below that one or two more processes
            found = set()
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with suppress(OSError):
                    start, _, rest = stat.read_text().rpartition(")")
                    if "(sshd" in start and int(rest.split()[1]) in parents:
                        found.add(int(stat.parent.name))
            parents |= found
        for pid in parents - {self._server.pid}:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def stop(self) -> None:
        if self._server.poll() is None:
            self._server.send_signal(signal.SIGSTOP)  # so that nobody gets back in meanwhile
            self.drop_connections()
            self._server.kill()
            self._server.wait()
