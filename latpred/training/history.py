"""What a training run reports, round by round and at its end."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from latpred.placement.plan import as_data


@dataclass(frozen=True)
class Round:
    number: int  # from 1
    loss: float  # the mean over its training samples
    accuracy: float | None  # on the test set, from 0 to 1
    seconds: float  # without testing and saving
    bytes_up: int
    bytes_down: int


@dataclass(frozen=True)
class TrainingResult:
    """Times and bytes are sums over all rounds, also those before a resumption."""

    model: str
    scheme: str
    cut: str | None
    samples: tuple[int, ...]  # of each client
    epochs: int
    accuracy: float | None
    seconds: float
    predicted_seconds: float | None
    bytes_up: int
    bytes_down: int
    predicted_bytes_up: int | None
    predicted_bytes_down: int | None
    rounds: tuple[Round, ...]
    path: Path  # the folder with the checkpoint and the model's files
    files: tuple[str, ...]
    warnings: tuple[str, ...]
    module: Any = field(repr=False, compare=False)  # the trained torch.nn.Module

    def to_dict(self) -> dict[str, Any]:
        facts = {key: x for key, x in vars(self).items() if key != "module"}
        return dict(as_data(facts | {"path": str(self.path)}))
