"""What every member of a run is given."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn

from latpred.training.running.samples import Samples, open_samples
from latpred.training.schemes import SCHEMES, Recipe, Scheme


@dataclass(frozen=True)
class TrainingJob:
    module: nn.Module
    recipe: Recipe
    sources: Sequence[Any]  # one data set that is divided, or one for each client
    threads: int
    timeout_s: float

    @property
    def scheme(self) -> Scheme:
        return SCHEMES[self.recipe.scheme]

    @property
    def structure(self) -> str:
        shapes = [(name, tuple(x.shape)) for name, x in self.module.state_dict().items()]
        return hashlib.sha256(repr(shapes).encode()).hexdigest()

    def samples_of(self, client: int) -> Samples:
        """One client's samples. No other client's source is touched."""
        if len(self.sources) > 1:
            return open_samples(self.sources[client - 1])
        return open_samples(self.sources[0]).shares(self.recipe)[client - 1]
