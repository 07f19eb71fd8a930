"""The flags and the output of LiteRT's `benchmark_model`."""

import re
from dataclasses import dataclass
from pathlib import Path

from latpred.device.runner import Effort
from latpred.errors import DeviceError, MeasurementError
from latpred.loading.models import Model
from latpred.profiles.target import PHONE_RUNTIME, Target

PROVIDERS = {"cpu": "--use_xnnpack=true", "gpu": "--use_gpu=true"}
_NUMBER = r"\d+\.?\d*(?:[eE][+-]?\d+)?"
# As the older program says it, and then the newer one, which is built on LiteRT's CompiledModel.
_ON_GPU = (
    r"(?<!not )[Aa]pplied GPU delegate|Created [1-9]\d* GPU delegate"
    r"|Replacing [1-9]\d* out of .* delegate \(LITERT_(CL|OPENGL|WEBGPU)\)"
)


@dataclass(frozen=True)
class Timing:
    least_ms: float
    mean_ms: float
    most_ms: float


def flags_for(target: Target, effort: Effort) -> list[str]:
    """The warm-up lasts as long as the runs, to bring the phone's clock up."""
    return [
        PROVIDERS[target.provider],
        f"--num_threads={target.threads}",
        "--warmup_runs=1",
        f"--warmup_min_secs={effort.seconds:g}",
        f"--num_runs={effort.runs}",
        f"--min_secs={effort.seconds:g}",
    ]


def model_flags(model: Model) -> list[str]:
    """Only those that are needed: older builds lack one, and the others express no scalar."""
    if model.format != "tflite" or not isinstance(model.original, Path):
        return []
    from latpred.formats.tflite import signatures, stored

    file = stored.open_stored(model.original)
    every = signatures.signatures_of(file)
    chosen = signatures.choose(every, model.options.signature)
    flags = [f"--signature_to_run_for={chosen.name}"] if every[1:] or chosen.subgraph else []
    graph = file.subgraph(chosen.subgraph)
    order = stored.listed(graph.InputsAsNumpy())
    by_index = dict(
        zip(sorted(order) if chosen.subgraph else order, model.graph.inputs, strict=False)
    )
    inputs = [by_index[index] for index in order]
    if [stored.declared(graph.Tensors(i))[0] for i in order] == [t.shape for t in inputs]:
        return flags
    names = ",".join(tensor.name.replace(",", "_") for tensor in inputs)  # it goes by their order
    shapes = ":".join(",".join(map(str, tensor.shape)) for tensor in inputs)
    return [*flags, f"--input_layer={names}", f"--input_layer_shape={shapes}"]


def parse_output(printed: str, provider: str) -> Timing:
    """It prints one line of microseconds for the warm-up, and then one for the runs."""
    _check_flags_were_taken(printed)
    lines = re.findall(r"\bcount=\d+ .*", printed)
    if len(lines) < 2:
        errors = re.findall(r"(?:ERROR|FATAL).*", printed) or [printed.strip()[-300:]]
        raise MeasurementError(f"benchmark_model failed: {' '.join(errors[:3])}")
    if provider == "gpu" and not re.search(_ON_GPU, printed):
        raise MeasurementError("the GPU delegate did not take the model, which ran on the CPU")
    found = {k: float(v) / 1000 for k, v in re.findall(rf"(\w+)=({_NUMBER})", lines[-1])}
    # A single run has only `curr`, and runs that all took as long add "(all same)" to it.
    times = [found.get(key, found.get("curr")) for key in ("min", "avg", "max")]
    if None in times:
        raise MeasurementError(f"benchmark_model printed no time: {lines[-1]}")
    return Timing(*(max(time or 0, 0.0005) for time in times))


def _check_flags_were_taken(printed: str) -> None:
    """It only warns of a flag that it lacks, and then times something other than was asked."""
    unconsumed = " ".join(re.findall(r"Unconsumed cmdline flags:(.*)", printed))
    # The newer program lacks --use_xnnpack, and always uses XNNPACK on the CPU.
    ignored = [flag for flag in re.findall(r"--\w+", unconsumed) if flag != "--use_xnnpack"]
    if ignored:
        other_way = ", or convert the model with fixed shapes" * ("--input_layer" in ignored)
        raise MeasurementError(
            f"Give --benchmark-model the build for LiteRT's Interpreter API{other_way}. "
            f"This build ignores {' and '.join(ignored)}"
        )


def check_target(target: Target) -> None:
    """Refuse a target that a phone cannot run."""
    if target.runtime != PHONE_RUNTIME:
        raise DeviceError(f"A phone runs LiteRT, not {target.runtime}. Use --runtime litert.")
    if target.provider not in PROVIDERS:
        raise DeviceError(
            f"A phone has no provider '{target.provider}'. Choose from: {', '.join(PROVIDERS)}."
        )
