"""The one format of a plan's stage files, and what would do where its hosts do not all read it."""

from collections.abc import Mapping

from latpred.errors import ClusterError, ModelError, some_of
from latpred.formats.table import FORMATS, Format
from latpred.loading.models import Model
from latpred.placement.building import BuiltProblem
from latpred.placement.problem import Placement
from latpred.profiles.library import entries
from latpred.profiles.target import RUNTIMES

_CUT_FORMATS = [key for key, row in FORMATS.items() if row.slicer]


def reads(runtime: str, wanted: Format) -> bool:
    """A runtime that is not known is given the benefit of the doubt."""
    return runtime not in RUNTIMES or RUNTIMES[runtime].format == wanted


def stage_format(
    model: Model, runtimes: Mapping[str, str], devices: Mapping[str, str] | None = None
) -> Format:
    """Refuses hosts that cannot all load it. With their `devices`, the remedy names profiles."""
    if model.format and model.format not in _CUT_FORMATS:
        row = FORMATS[model.format]
        raise ModelError(
            f"{model.name}: Only ONNX and TFLite files can be cut, not {row.name}. Convert it "
            f"with {row.converter}, and plan again."
        )
    formats = (RUNTIMES[name].format for name in runtimes.values() if name in RUNTIMES)
    own = model.format or next(formats, "onnx")
    if odd := next((host for host, name in runtimes.items() if not reads(name, own)), None):
        ways = [_way(model, wanted, runtimes, devices or {}) for wanted in _CUT_FORMATS]
        first, second = (text for _, text in sorted(ways, key=lambda way: way[0]))
        raise ClusterError(
            f"The host '{odd}' has {runtimes[odd]}, which reads "
            f"{FORMATS[RUNTIMES[runtimes[odd]].format].name} files, and these stages are "
            f"{FORMATS[own].name}. All hosts must read one format. Either {first}. Or {second}. "
            "Then plan again."
        )
    return own


def split_warnings(built: BuiltProblem, placement: Placement) -> list[str]:
    """Why `split` or `generate` would refuse this placement, if it would."""
    targets = {x: built.targets[x] for x in dict.fromkeys(placement.values()) if x in built.targets}
    if built.conversation:
        odd = [f"'{host}'" for host, x in targets.items() if x.runtime != "onnxruntime"]
        text = (
            "`latpred generate` cannot use this plan, since it needs ONNX Runtime. Profile "
            f"{some_of(odd)} with --runtime onnxruntime, and plan again."
        )
        return [text] if odd else []
    try:
        if built.model:
            runtimes = {host: x.runtime for host, x in targets.items()}
            stage_format(built.model, runtimes, {host: x.device for host, x in targets.items()})
    except (ClusterError, ModelError) as error:
        return [f"`latpred split` and `run` cannot use this plan. {error}"]
    return []


def _way(
    model: Model, wanted: Format, runtimes: Mapping[str, str], devices: Mapping[str, str]
) -> tuple[int, str]:
    """How many devices must be profiled to have stages in this format, and all that it takes."""
    row, steps = FORMATS[wanted], []
    runtime = next(name for name, facts in RUNTIMES.items() if facts.format == wanted)
    if model.format not in (None, wanted):
        steps.append(f"convert the model to {row.name} with {row.converter}")
    others = [host for host, name in runtimes.items() if not reads(name, wanted)]
    theirs = dict.fromkeys(devices[host] for host in others if host in devices)
    unprofiled = [device for device in theirs if not _has_profile(device, runtime)]
    steps += [f"run `latpred profile --device {x} --runtime {runtime}`" for x in unprofiled]
    if hosts := some_of([f"'{host}'" for host in others]):
        steps.append(
            f"give {hosts} that runtime" if unprofiled else f"give {hosts} the runtime {runtime}"
        )
        steps[-1] += f' (runtime = "{runtime}" in a cluster file, or without one, --runtime)'
    return len(unprofiled), ", and ".join(steps)


def _has_profile(device: str, runtime: str) -> bool:
    return any(entry.target.runtime == runtime for entry in entries(device))
