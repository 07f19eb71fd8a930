"""Other clients and configs: stand-ins in front of this machine's ssh, and a real sshd."""

import os
import shutil
from contextlib import closing

import pytest

from benchmarks.loopback_ssh import ALIAS, make_key
from latpred.device.connection import Route, connect
from latpred.device.runner import Effort
from latpred.device.transports.ssh import SshConnection
from latpred.errors import DeviceError
from latpred.loading.models import load_model
from latpred.profiles.target import Target

WINDOWS = """
  -V) echo OpenSSH_for_Windows_9.5p1, LibreSSL 3.8.2 >&2; exit;;
  ControlPath=none) ;;
  ControlPath=*) echo getsockname failed: Not a socket >&2; exit 255;;
"""
BEFORE_8_7 = """
  StdinNull=*|SessionType=*|ForkAfter*) echo Bad configuration option: "$word" >&2; exit 255;;
"""


def use_client(sshd, monkeypatch, cases):
    script = f'for word; do case "$word" in {cases} esac; done; exec {shutil.which("ssh")} "$@"'
    (folder := sshd.folder / "client").mkdir()
    sshd.add_program("ssh", script).rename(folder / "ssh")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def address(sshd):
    return Route(ssh_config=sshd.config).address_for(ALIAS, "onnxruntime")


def echoed(sshd):
    with closing(SshConnection(ALIAS, address(sshd))) as ssh:
        return ssh.run_script("echo hello", 20)


@pytest.mark.parametrize(
    "setting", ["StdinNull yes", "SessionType none", "ForkAfterAuthentication yes"]
)
def test_settings_for_the_users_own_sessions_are_overridden(sshd, setting):
    own = f"IgnoreUnknown UseKeychain\nUseKeychain yes\n{setting}\n"
    sshd.config.write_text(own + sshd.config.read_text())
    assert echoed(sshd) == (0, "hello\n")


def test_an_older_client_gets_no_option_that_it_rejects(sshd, monkeypatch):
    use_client(sshd, monkeypatch, BEFORE_8_7)
    assert echoed(sshd) == (0, "hello\n")


def test_windows_measures_without_sharing_a_login(sshd, monkeypatch):
    use_client(sshd, monkeypatch, WINDOWS)
    monkeypatch.delattr("latpred.device.transports.ssh._socket_folder")  # it has no /tmp
    sshd.config.write_text("ControlMaster auto\nControlPath no/where\n" + sshd.config.read_text())
    with connect(Target(ALIAS), address(sshd)) as runner:
        assert runner.time(load_model("zoo:lenet"), Effort(2, 0, 0), 60).whole_ms


def test_windows_says_at_once_that_it_cannot_ask_for_a_passphrase(sshd, monkeypatch):
    use_client(sshd, monkeypatch, WINDOWS)
    (sshd.folder / "authorized").write_text(make_key(sshd.folder / "key", "open sesame"))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    monkeypatch.setenv("SSH_ASKPASS", str(sshd.add_program("ask", "echo open sesame")))
    with pytest.raises(DeviceError, match=r"ssh-add.*WSL"):
        echoed(sshd)
