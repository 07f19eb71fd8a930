"""What a profile is for: a device, a runtime, an execution provider and a thread count."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from latpred.errors import UsageError, suggest
from latpred.files import home
from latpred.formats.table import FORMATS, Format
from latpred.graph.structure import Dialect

MAX_THREADS = 1024
UNKNOWN_THREADS = "unknown"


@dataclass(frozen=True)
class RuntimeBuild:
    """What pip installs for a target. Two builds of a runtime cannot share an environment."""

    name: str
    packages: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class RuntimeFacts:
    format: Format  # of the files that latpred writes and cuts for it
    modules: tuple[str, ...]  # any one of which provides it
    packages: tuple[tuple[str, ...], ...]  # what pip installs for it, and what else to try
    shows_graph: bool = True
    also_reads: tuple[Format, ...] = ()
    aliases: tuple[str, ...] = ()
    keeps_folded: bool = False  # every result of constant folding, until the model has loaded


# The one table of runtimes, by the name of each one's module in agent/runtimes.
RUNTIMES = {
    "onnxruntime": RuntimeFacts(
        "onnx", ("onnxruntime",), (("onnxruntime",),), also_reads=("ort",), keeps_folded=True
    ),
    "openvino": RuntimeFacts(
        "onnx", ("openvino",), (("openvino",),), also_reads=("openvino", "tensorflow")
    ),
    "litert": RuntimeFacts(
        "tflite",
        ("ai_edge_litert.interpreter", "tflite_runtime.interpreter"),
        (("ai-edge-litert",), ("tflite-runtime", "numpy<2")),
        shows_graph=False,
        aliases=("tflite",),
    ),
}
# Its profiles are of a training step, so none is ever chosen for an inference.
TRAINING = "torch"
# PyPI's build brings gigabytes of CUDA, on 64-bit ARM from 2.11 on. 2.10 dies on a Pi 4.
_TORCH_PACKAGES = (
    ('torch>=2.6,<2.10; platform_machine=="aarch64"', 'torch>=2.6; platform_machine!="aarch64"'),
)
ALL_RUNTIMES = RUNTIMES | {
    TRAINING: RuntimeFacts("onnx", ("torch",), _TORCH_PACKAGES, aliases=("pytorch",))
}
NVIDIA_BUILD = RuntimeBuild("onnxruntime-gpu", (("onnxruntime-gpu[cuda,cudnn]",),))
PHONE_RUNTIME = "litert"  # the only one that is reached over adb
_ALIASES = {alias: name for name, facts in ALL_RUNTIMES.items() for alias in facts.aliases}


def runtimes_reading(model_format: Format | None) -> list[str]:
    """The runtimes that load such a file as it is, the preferred one first."""
    return [name for name, x in RUNTIMES.items() if model_format in (x.format, *x.also_reads)]


@dataclass(frozen=True)
class Target:
    device: str
    runtime: str = "onnxruntime"
    provider: str = "cpu"
    threads: int | None = 1  # None where an estimate's sources do not say

    @property
    def format(self) -> Format:
        return ALL_RUNTIMES[self.runtime].format

    @property
    def dialect(self) -> Dialect:
        return FORMATS[self.format].dialect

    @property
    def trains(self) -> bool:
        return self.runtime == TRAINING

    @property
    def build(self) -> RuntimeBuild:
        if self.runtime == "onnxruntime" and self.provider in ("cuda", "tensorrt"):
            return NVIDIA_BUILD
        return RuntimeBuild(self.runtime, ALL_RUNTIMES[self.runtime].packages)

    @property
    def is_black_box(self) -> bool:
        """An accelerator's trace shows when work was handed over, not how long it took."""
        return not ALL_RUNTIMES[self.runtime].shows_graph or self.provider != "cpu"

    @property
    def relative_folder(self) -> Path:
        return Path(
            self.device, f"{self.runtime}-{self.provider}-{self.threads or UNKNOWN_THREADS}"
        )

    @property
    def folder(self) -> Path:
        return _folder_in(profiles_folder(), self)

    @property
    def profile_command(self) -> str:
        usual = Target(self.device)
        chosen = {key: value for key, value in vars(self).items() if value != getattr(usual, key)}
        flags = "".join(f" --{key} {value}" for key, value in chosen.items() if value)
        flags = flags.replace(f"--runtime {TRAINING}", "--training")
        return f"latpred profile --device {self.device}{flags}"

    def __str__(self) -> str:
        threads = f"{self.threads or UNKNOWN_THREADS} thread{'' if self.threads == 1 else 's'}"
        runtime = f"training in {self.runtime}" if self.trains else self.runtime
        return f"{self.device} ({runtime}, {self.provider}, {threads})"


def profiles_folder() -> Path:
    return _profiles_in(home())


# Every prediction looks for its profile, and paths are slow to join.
@lru_cache(maxsize=8)
def _profiles_in(folder: Path) -> Path:
    return folder / "profiles"


@lru_cache(maxsize=256)
def _folder_in(profiles: Path, target: Target) -> Path:
    return profiles / target.relative_folder


@dataclass(frozen=True)
class TargetQuery:
    """A device, and whatever else the user said about the target."""

    device: str
    runtime: str | None = None
    provider: str | None = None
    threads: int | None = None

    @staticmethod
    def parse(
        device: str,
        runtime: str | None = None,
        provider: str | None = None,
        threads: int | None = None,
        training: bool = False,
    ) -> "TargetQuery":
        """Check and normalise what the user typed."""
        runtime = TRAINING if training and runtime is None else runtime
        if runtime is not None:
            runtime = str(runtime).strip().lower()
            runtime = _ALIASES.get(runtime, runtime)
            if training and runtime != TRAINING:
                raise UsageError("Training is always in PyTorch. Leave out --runtime.")
            if runtime not in ALL_RUNTIMES:
                raise UsageError(
                    f"The runtime '{runtime}' is not supported. {suggest(runtime, RUNTIMES)}"
                )
        if provider is not None:
            provider = _plain_name("provider", provider).removesuffix("executionprovider")
        if threads is not None and not (type(threads) is int and 1 <= threads <= MAX_THREADS):
            raise UsageError(
                f"Cannot use {threads!r} threads. Give a number from 1 to {MAX_THREADS}."
            )
        return TargetQuery(_plain_name("device", device), runtime, provider, threads)

    def matches(self, target: Target) -> bool:
        """Whether a target agrees with all that was said."""
        return all(want in (None, getattr(target, key)) for key, want in vars(self).items())

    @property
    def trains(self) -> bool:
        return self.runtime == TRAINING

    def selects(self, target: Target) -> bool:
        """Like `matches`, but a training profile must be asked for."""
        return self.matches(target) and self.trains == target.trains

    def with_defaults(self) -> Target:
        return Target(**{key: want for key, want in vars(self).items() if want is not None})


def _plain_name(what: str, name: str) -> str:
    """These names become folder names, so they can never be paths."""
    if not isinstance(name, str) or not re.fullmatch(r"\w[\w.-]{0,63}", name.strip(), re.ASCII):
        raise UsageError(
            f"{name!r} is not a {what} name. Use up to 64 letters, digits, '.', '_' and '-'."
        )
    return name.strip().lower()


LOCAL = "local"


def registered_devices() -> list[str]:
    return sorted({LOCAL, *(path.stem for path in (home() / "devices").glob("*.json"))})
