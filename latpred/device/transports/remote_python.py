"""Finds a Python with the runtime on an SSH device, or makes a private one."""

import re
import shlex
from collections.abc import Callable

from latpred.device.transports.ssh import SshConnection
from latpred.errors import DeviceError, MissingRuntimeError, quoting
from latpred.profiles.target import ALL_RUNTIMES, Target

_SEARCH_TIMEOUT_S, _INSTALL_TIMEOUT_S = 180, 3600
_PRIVATE = '"${{XDG_DATA_HOME:-$HOME/.local/share}}/latpred/venv-{runtime}"'
_USUAL = (
    'python3 python "$HOME"/.venv/bin/python "$HOME"/*/bin/python '
    '"$HOME"/.virtualenvs/*/bin/python '
    + " ".join(f"python3.{minor}" for minor in range(14, 8, -1))
)
_TOO_OLD, _ILLEGAL_INSTRUCTION = 9, 132
# Each import has a process of its own, because a wheel for a newer CPU dies on the spot.
_CHECK = (
    f"import sys; sys.version_info < (3, 9) and sys.exit({_TOO_OLD}); del sys.path[0]; "
    'sys.modules["openvino_telemetry"] = None; import numpy; __import__(sys.argv[1])'
)
_SEARCH = """
export ORT_DISABLE_TELEMETRY=1
for name in {candidates}; do
  python=$(command -v "$name") && [ -f "$python" ] && [ -x "$python" ] || continue
  for module in {modules}; do
    "$python" -c {check} "$module" >/dev/null 2>&1
    status=$?
    printf '\\n@latpred %s %s\\n' "$status" "$python"
    [ "$status" = 0 ] && exit 0
  done
done
exit 0
"""
# `watched` ends its command when latpred goes, which nothing else would do without a terminal.
_INSTALL = """
watched() {{
  "$@" &
  job=$!
  {{ read -r _ <&3; kill "$job"; }} >/dev/null 2>&1 &
  watcher=$!
  wait "$job" 2>/dev/null
  status=$?
  kill "$watcher" 2>/dev/null
  return "$status"
}}
venv={venv}
watched {python} -m venv --clear "$venv" && {{ {attempts}; }} && {{ {extra}; exit 0; }}
rm -rf "$venv"
exit 1
"""
_PIP = 'watched "$venv/bin/python" -m pip install --quiet --no-cache-dir --only-binary :all: {}'


def find_python(
    ssh: SshConnection, target: Target, chosen: str | None, may_install: Callable[[str], bool]
) -> str:
    """An interpreter on the device that has the target's runtime."""
    private = _PRIVATE.format(runtime=target.runtime) + "/bin/python"
    if chosen:
        word = shlex.quote(chosen.removeprefix("~/"))
        found = _search(ssh, target, f'"$HOME"/{word}' if chosen.startswith("~/") else word)
        if not found:
            raise DeviceError(
                f"'{ssh.device}' has no Python at '{chosen}'. Give --python the path of one there."
            )
        found += [] if found[-1][0] == 0 else _search(ssh, target, private)
    else:
        found = _search(ssh, target, f"{private} {_USUAL}")
    if found and found[-1][0] == 0:
        return found[-1][1]
    usable = [python for status, python in found if status != _TOO_OLD]
    if not usable and chosen:
        raise DeviceError(
            f"'{chosen}' on '{ssh.device}' is older than Python 3.9. Give --python a newer one."
        )
    if not usable:
        raise DeviceError(
            f"'{ssh.device}' has no Python 3.9 or later. Install one there (sudo apt install "
            "python3 python3-venv), or name it with --python."
        )
    base = next((python for python in usable if "/latpred/venv-" not in python), usable[0])
    lack = f"No Python on '{ssh.device}' has {target.runtime}."
    if chosen:
        lack = f"'{chosen}' on '{ssh.device}' cannot import NumPy and {target.runtime}."
    if any(status == _ILLEGAL_INSTRUCTION for status, _ in found):
        lack += " One build of it is for a newer CPU, and dies with an illegal instruction."
    if not may_install(f"{lack} Install it in a private virtual environment there?"):
        raise MissingRuntimeError(
            f"{lack} Name one that has it with --python, or have latpred make a private virtual "
            f"environment there: {target.profile_command} --install"
        )
    _install(ssh, target, base)
    found = _search(ssh, target, private)
    if not found or found[-1][0]:
        raise DeviceError(
            f"{target.runtime} was installed on '{ssh.device}', but it cannot be imported: its "
            "build may need a newer CPU or system. Choose another --runtime, or install an older "
            "version yourself and name its Python with --python."
        )
    return found[-1][1]


def _search(ssh: SshConnection, target: Target, candidates: str) -> list[tuple[int, str]]:
    """The status of each import that was tried, up to the first that worked, and its Python."""
    modules = shlex.join(ALL_RUNTIMES[target.runtime].modules)
    script = _SEARCH.format(candidates=candidates, modules=modules, check=shlex.quote(_CHECK))
    printed = ssh.run_script(script, _SEARCH_TIMEOUT_S)[1]
    return [(int(n), path) for n, path in re.findall(r"^@latpred (\d+) (.+)$", printed, re.M)]


def _install(ssh: SshConnection, target: Target, python: str) -> None:
    attempts = (
        _PIP.format(shlex.join(("numpy", *x))) for x in ALL_RUNTIMES[target.runtime].packages
    )
    script = _INSTALL.format(
        venv=_PRIVATE.format(runtime=target.runtime),
        python=shlex.quote(python),
        attempts=" || ".join(attempts),
        extra=_PIP.format("pyzmq"),  # only pipelines need it, so it may fail
    )
    status, printed = ssh.run_script(script, _INSTALL_TIMEOUT_S)
    if not status:
        return
    remedies = {
        "No space left": "Its disk is full. Free some space there, then run this again.",
        "ensurepip": "Run `sudo apt install python3-venv` there, then run this again.",
        "NewConnectionError": "It cannot reach the package index. Check its network.",
        "No matching distribution": (
            "There is no build for its system and Python. On a 32-bit system use --runtime litert, "
            "with Python 3.11 or lower."
        ),
    }
    remedy = next((text for sign, text in remedies.items() if sign in printed), "Try it by hand.")
    raise DeviceError(
        quoting(
            f"Cannot install {target.runtime} on '{ssh.device}'. {remedy}", "pip", printed[-400:]
        )
    )
