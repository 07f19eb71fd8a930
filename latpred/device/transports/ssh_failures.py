"""Turns what `ssh` said into a cause and a remedy."""

import re

from latpred.errors import Lines

_CHANGED_KEY = "REMOTE HOST IDENTIFICATION HAS CHANGED"
_UNKNOWN_KEY = "Host key verification failed"
_REFUSED = "Permission denied \\(|Too many authentication failures"
_CAUSES = {
    _CHANGED_KEY: (
        "its host key has changed. That happens after a new install, or when someone intercepts "
        "the connection. If you expect it, remove the old key with the `ssh-keygen -R` command "
        "that `{ssh}` shows."
    ),
    _UNKNOWN_KEY: "its host key is not known yet. Run `{ssh}` once, and check and accept the key.",
    _REFUSED: (
        "it refused your key or password. Check the user name in --host USER@HOST, and install "
        "your key with ssh-copy-id, until `{ssh}` logs in."
    ),
    "Could not resolve hostname": "its host name is not known. Check it, or use the IP address.",
    "Connection refused": (
        "it refused the connection. Check --port, and that its SSH server is on "
        "(on a Raspberry Pi: sudo raspi-config nonint do_ssh 0)."
    ),
    "timed out|No route to host|Network is unreachable": (
        "it is unreachable. Check that it is switched on and on this network."
    ),
    "[Bb]ad configuration option|Can't open user config|Bad owner or permissions": (
        "ssh cannot use its config file. Correct that file."
    ),
}
_WAYS = """
Tell latpred how to reach '{device}' in one of these ways:
  latpred profile --device {device} --host USER@HOST    over SSH
  latpred profile --device {device} --adb SERIAL        an Android phone
  a "Host {device}" entry in your SSH config
For this machine, use --device local."""


def is_refusal(said: str) -> bool:
    """Whether trying again is pointless."""
    return re.search(f"{_CHANGED_KEY}|{_UNKNOWN_KEY}|{_REFUSED}", said) is not None


def is_wrong_key(said: str) -> bool:
    """Whether the device refused the user, and not ssh the device."""
    return re.search(_REFUSED, said) is not None


def explain(device: str, by_hand: str, said: str, is_guess: bool) -> str:
    """Why a login failed, and what to do."""
    causes = (text for sign, text in _CAUSES.items() if re.search(sign, said))
    cause = next(causes, "the connection failed. Try `{ssh}` yourself.").format(ssh=by_hand)
    last_line = said.rpartition("\n")[2]
    ways = _WAYS.strip().split("\n") if is_guess else []
    return Lines(
        f"Cannot reach '{device}' over SSH: {cause}",
        *(way.format(device=device) for way in ways),
        f"ssh said: {last_line}",
    )
