"""Finds a Python with the runtime on an SSH device, or makes a private one."""

import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass

from latpred.device.system_libraries import library_remedy
from latpred.device.transports.ssh import SshConnection
from latpred.errors import DeviceError, MissingRuntimeError, quoting
from latpred.profiles.target import ALL_RUNTIMES, NVIDIA_BUILD, Target

_SEARCH_TIMEOUT_S, _INSTALL_TIMEOUT_S = 180, 3600
_PRIVATE = '"${{XDG_DATA_HOME:-$HOME/.local/share}}/latpred/venv-{build}"'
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
_CHECK_NVIDIA = (
    '; "CUDAExecutionProvider" in sys.modules["onnxruntime"].get_available_providers() '
    'or sys.exit("This build of ONNX Runtime has no CUDA provider.")'
)
_SEARCH = """
export ORT_DISABLE_TELEMETRY=1
for name in {candidates}; do
  python=$(command -v "$name") && [ -f "$python" ] && [ -x "$python" ] || continue
  for module in {modules}; do
    "$python" -c {check} "$module" 2>&1 >/dev/null
    status=$?
    printf '\\n@latpred %s %s\\n' "$status" "$python"
    [ "$status" = 0 ] && exit 0
  done
done
exit 0
"""
# `watched` ends its command when latpred goes, which nothing else would do without a terminal.
# pip unpacks in TMPDIR, and /tmp may be a small part of the memory.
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
watched {python} -m venv --clear "$venv" && export TMPDIR="$venv" &&
  {{ {attempts}; }} && {{ {extra}; exit 0; }}
rm -rf "$venv"
exit 1
"""
_PIP = 'watched "$venv/bin/python" -m pip install --quiet --no-cache-dir --only-binary :all: {}'


@dataclass(frozen=True)
class _ImportAttempt:
    python: str
    status: int
    said: str

    @property
    def is_private(self) -> bool:
        return "/latpred/venv-" in self.python

    @property
    def cause(self) -> str:
        """Whatever went wrong, NumPy's last line may blame its source directory."""
        original = re.search(r"^Original error was: (.+)", self.said, re.MULTILINE)
        return original[1] if original else self.said.strip().rpartition("\n")[2]


def find_python(
    ssh: SshConnection, target: Target, chosen: str | None, may_install: Callable[[str], bool]
) -> str:
    """An interpreter on the device that has the target's runtime."""
    private = _PRIVATE.format(build=target.build.name) + "/bin/python"
    if chosen:
        word = shlex.quote(chosen.removeprefix("~/"))
        found = _search(ssh, target, f'"$HOME"/{word}' if chosen.startswith("~/") else word)
        if not found:
            raise DeviceError(
                f"'{ssh.device}' has no Python at '{chosen}'. Give --python the path of one there."
            )
        found += [] if found[-1].status == 0 else _search(ssh, target, private)
    else:
        found = _search(ssh, target, f"{private} {_USUAL}")
    if found and found[-1].status == 0:
        return found[-1].python
    usable = [attempt for attempt in found if attempt.status != _TOO_OLD]
    if not usable and chosen:
        raise DeviceError(
            f"'{chosen}' on '{ssh.device}' is older than Python 3.9. Give --python a newer one."
        )
    if not usable:
        raise DeviceError(
            f"'{ssh.device}' has no Python 3.9 or later. Install one there (sudo apt install "
            "python3 python3-venv), or name it with --python."
        )
    # Installing again would bring the same wheels, which need the same library.
    _require_libraries(ssh, [attempt for attempt in usable if attempt.is_private])
    base = next((attempt for attempt in usable if not attempt.is_private), usable[0]).python
    lack = f"No Python on '{ssh.device}' has {target.build.name}."
    if chosen:
        lack = f"'{chosen}' on '{ssh.device}' cannot import NumPy and {target.build.name}."
    if any(attempt.status == _ILLEGAL_INSTRUCTION for attempt in found):
        lack += " One build of it is for a newer CPU, and dies with an illegal instruction."
    if remedy := library_remedy(ssh.device, "\n".join(attempt.said for attempt in usable)):
        lack += f" {remedy}"
    if target.build == NVIDIA_BUILD and "tegra" in ssh.run_script("uname -r", _SEARCH_TIMEOUT_S)[1]:
        raise MissingRuntimeError(
            f"{lack} A Jetson needs the build for its JetPack, which latpred cannot install. Put "
            "NVIDIA's wheel in a virtual environment there, and name its Python with --python."
        )
    if not may_install(f"{lack} Install it in a private virtual environment there?"):
        raise MissingRuntimeError(
            f"{lack} Name one that has it with --python, or have latpred make a private virtual "
            f"environment there: {target.profile_command} --install"
        )
    _install(ssh, target, base)
    found = _search(ssh, target, private)
    if found and found[-1].status == 0:
        return found[-1].python
    _require_libraries(ssh, found)
    # Of a runtime's modules, those that were not installed say nothing of the cause.
    causes = [attempt.cause for attempt in found]
    cause = min(causes, key=lambda line: "No module named" in line, default="")
    raise DeviceError(
        quoting(
            f"{target.build.name} was installed on '{ssh.device}', but it cannot be imported: its "
            "build may need a newer CPU or system. Choose another --runtime, or install an older "
            "version yourself and name its Python with --python.",
            "The import",
            re.sub(r"^\w+Error: ", "", cause),
        )
    )


def _require_libraries(ssh: SshConnection, attempts: list[_ImportAttempt]) -> None:
    if remedy := library_remedy(ssh.device, "\n".join(attempt.said for attempt in attempts)):
        raise MissingRuntimeError(remedy)


def _search(ssh: SshConnection, target: Target, candidates: str) -> list[_ImportAttempt]:
    """Each import that was tried, up to the first that worked."""
    modules = shlex.join(ALL_RUNTIMES[target.runtime].modules)
    check = _CHECK + (_CHECK_NVIDIA if target.build == NVIDIA_BUILD else "")
    script = _SEARCH.format(candidates=candidates, modules=modules, check=shlex.quote(check))
    parts = re.split(r"(?m)^@latpred (\d+) (.+)$", ssh.run_script(script, _SEARCH_TIMEOUT_S)[1])
    return [
        _ImportAttempt(python, int(status), said)
        for said, status, python in zip(parts[:-1:3], parts[1::3], parts[2::3], strict=True)
    ]


def _without_a_build(target: Target) -> str:
    if target.trains:
        return "PyTorch needs a 64-bit system. On one, install it by hand and use --python."
    if target.build == NVIDIA_BUILD:
        return "Install a build with CUDA by hand and use --python, or leave out --provider."
    return "On a 32-bit system use --runtime litert, with Python 3.11 or lower."


def _install(ssh: SshConnection, target: Target, python: str) -> None:
    attempts = (_PIP.format(shlex.join(("numpy", *x))) for x in target.build.packages)
    script = _INSTALL.format(
        venv=_PRIVATE.format(build=target.build.name),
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
            f"There is no build for its system and Python. {_without_a_build(target)}"
        ),
    }
    remedy = next((text for sign, text in remedies.items() if sign in printed), "Try it by hand.")
    raise DeviceError(
        quoting(
            f"Cannot install {target.build.name} on '{ssh.device}'. {remedy}", "pip", printed[-400:]
        )
    )
