"""Profile an emulated 64-bit Raspberry Pi over SSH, and compare its rules with this machine's.

This shows that the ARM path works. Emulated times mean nothing, so none is printed or kept.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import latpred
from benchmarks.loopback_ssh import SSHD, LoopbackSsh

SYSTEM = Path(__file__).resolve().parents[1] / ".emulated-pi"
_QEMU = shutil.which("qemu-aarch64-static")
# ONNX Runtime and LiteRT crash unless this describes the CPU.
_CPU = (
    "processor\t: {}\nFeatures\t: fp asimd evtstrm crc32 cpuid\nCPU implementer\t: 0x41\n"
    "CPU architecture: 8\nCPU variant\t: 0x0\nCPU part\t: 0xd08\nCPU revision\t: 3\n\n"
)


def _run(*command: object) -> None:
    subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)


def unpack_system(root: Path) -> None:
    """Debian's arm64 Python, fetched with package lists of its own so that it needs no root."""
    with tempfile.TemporaryDirectory() as scratch:
        state = Path(scratch)
        (state / "lists" / "partial").mkdir(parents=True)
        (state / "cache" / "archives" / "partial").mkdir(parents=True)
        (state / "status").touch()
        settings = {
            "APT::Architecture": "arm64",
            "APT::Architectures::": "arm64",
            "APT::Sandbox::User": "root",
            "Dir::State": state,
            "Dir::State::status": state / "status",
            "Dir::Cache": state / "cache",
        }
        apt = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in settings.items())]
        _run(*apt, "update")
        _run(*apt, "install", "--download-only", "--no-install-recommends", "python3", "libstdc++6")
        for package in (state / "cache" / "archives").glob("*.deb"):
            _run("dpkg-deb", "--extract", package, root)
    if not (root / "lib").exists():
        (root / "lib").symlink_to("usr/lib")
    version = (root / "usr/bin/python3").resolve().name.removeprefix("python")
    tags = [f"--platform=manylinux{tag}_aarch64" for tag in ("2014", "_2_27", "_2_28", "_2_34")]
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--no-compile"]
    pip.append("--no-warn-conflicts")  # with this machine's own packages
    wheels = ["--python-version", version, "--target", root / "site"]
    _run(*pip, *tags, *wheels, "onnxruntime", "ai-edge-litert")
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc" / "cpuinfo").write_text("".join(map(_CPU.format, range(os.cpu_count() or 1))))


def _rules(device: str, runtime: str) -> set[str]:
    return {rule.rule for rule in latpred.rules(device, runtime=runtime)}


def main() -> None:
    if not (_QEMU and SSHD and shutil.which("apt-get")):
        sys.exit(
            "This needs Debian or Ubuntu, and: sudo apt install qemu-user-static openssh-server"
        )
    if not (SYSTEM / "proc" / "cpuinfo").exists():
        unpack_system(SYSTEM)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LATPRED_HOME"] = str(Path(folder) / "home")
        server, root = LoopbackSsh(Path(folder) / "ssh"), shlex.quote(str(SYSTEM))
        try:
            server.add_program(
                "python3",
                f'PYTHONHOME={root}/usr PYTHONPATH={root}/site exec {_QEMU} -0 "$0" '
                f'-cpu cortex-a72 -L {root} {root}/usr/bin/python3 "$@"',
            )
            for runtime, budget in (("onnxruntime", "4m"), ("litert", "2m")):
                made = latpred.profile(
                    "emulated-pi", runtime=runtime, ssh_config=server.config, budget=budget
                )
                found = len(_rules("emulated-pi", runtime))
                print(f"Emulated {made.cpu}, {runtime} {made.runtime_version}: {found} rules")
                if any("fusion probe" in warning for warning in made.warnings):
                    sys.exit("Time ran out before every probe had run.")
        finally:
            server.stop()
        latpred.profile("local", budget="30s")
        arm, here = _rules("emulated-pi", "onnxruntime"), _rules("local", "onnxruntime")
    for name, own in (("on the emulated Pi", arm - here), ("on this machine", here - arm)):
        print(f"\n{len(own)} of ONNX Runtime's rules hold only {name}.")
        for rule in sorted(own)[:5]:
            print(f"  {rule}")
    if arm == here and platform.machine() == "x86_64":
        sys.exit("ARM's rules should differ from those of x86.")


if __name__ == "__main__":
    main()
