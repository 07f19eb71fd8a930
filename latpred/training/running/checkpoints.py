"""A run's folder: the checkpoint of its latest round, and the finished model. None is pickled."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from latpred.errors import UsageError
from latpred.files import write_atomically
from latpred.formats.torch.export import exported
from latpred.training.history import Round
from latpred.training.running.cutting import TorchTensorSpec
from latpred.training.schemes import Recipe

FORMAT = 1
CHECKPOINT, WEIGHTS, ONNX = "checkpoint.safetensors", "model.safetensors", "model.onnx"


@dataclass(frozen=True)
class CheckpointHeader:
    recipe: Recipe
    structure: str
    cut: str | None
    samples: tuple[int, ...]
    rounds: tuple[Round, ...]
    format: int = FORMAT


def _packed(module: nn.Module, metadata: dict[str, str] | None = None) -> bytes:
    return save({x: t.contiguous().clone() for x, t in module.state_dict().items()}, metadata)


def save_checkpoint(folder: Path, header: CheckpointHeader, trained: nn.ModuleDict) -> None:
    """Replace the checkpoint, atomically."""
    write_atomically(folder / CHECKPOINT, _packed(trained, {"latpred": json.dumps(asdict(header))}))


def read_checkpoint(folder: Path) -> tuple[CheckpointHeader, Mapping[str, Tensor]]:
    """A checkpoint's header and weights."""
    path = folder / CHECKPOINT
    try:
        with safe_open(path, "pt") as file:
            data = json.loads(file.metadata()["latpred"])
            if data["format"] > FORMAT:
                raise UsageError(f"{path} is from a newer latpred. Upgrade latpred.")
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        return TypeAdapter(CheckpointHeader).validate_python(data), tensors
    except (OSError, SafetensorError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a checkpoint of latpred's, or is damaged. Give --out another folder."
        ) from error


def save_model(folder: Path, module: nn.Module, spec: TorchTensorSpec) -> list[str]:
    """Save the weights and an ONNX file. If the exporter fails, a warning is returned."""
    write_atomically(folder / WEIGHTS, _packed(module))
    ends = {
        "output_names": ["scores"],
        "dynamic_axes": {x: {0: "batch"} for x in ("input", "scores")},
    }
    try:
        data = exported(module.eval(), (spec.zeros(2),), ["input"], **ends).SerializeToString()
    except Exception as error:  # the exporter has many types of error
        (folder / ONNX).unlink(missing_ok=True)  # it would be of an earlier round
        return [f"PyTorch cannot export the model, so there is no {ONNX}: {str(error)[:300]}"]
    write_atomically(folder / ONNX, data)
    return []
