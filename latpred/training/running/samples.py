"""A member's samples, in seeded batches."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from latpred.errors import UsageError, quoting
from latpred.graph.structure import Array
from latpred.training.data_files import Labelled, Purpose, read_labelled
from latpred.training.running.cutting import TorchTensorSpec
from latpred.training.schemes import Recipe
from latpred.training.shares import divided

Batch = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Samples:
    source: Any  # arrays, or a data set of (sample, label) pairs
    indices: Array

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def spec(self) -> TorchTensorSpec:
        """One sample's shape and type."""
        first = self._take(self.indices[:1])[0]
        return TorchTensorSpec(tuple(first.shape), first.dtype)

    def shares(self, recipe: Recipe) -> list["Samples"]:
        """Each client's share of the samples."""
        found = divided(len(self), self._labels, recipe.shares, recipe.clients, recipe.seed)
        return [replace(self, indices=self.indices[own]) for own in found]

    def batches(
        self, recipe: Recipe, classes: int, shuffling: Sequence[int] = ()
    ) -> Iterator[Batch]:
        """The samples and labels of one epoch."""
        order = self.indices
        if shuffling:
            order = order[np.random.RandomState([recipe.seed, *shuffling]).permutation(len(self))]
        for own in np.split(order, np.cumsum(recipe.batch_sizes(len(self)))[:-1]):
            samples, labels = self._take(own)
            if not 0 <= int(labels.min()) <= int(labels.max()) < classes:
                raise UsageError(
                    f"The labels run from {int(labels.min())} to {int(labels.max())}, but the "
                    f"model has {classes} classes, from 0. Change the model or the labels."
                )
            yield samples, labels

    def _labels(self) -> Array:
        if isinstance(self.source, Labelled):
            return np.asarray(self.source.labels[self.indices])
        return np.array([int(self._take(own)[1]) for own in self.indices[:, None]])

    def _take(self, indices: Array) -> Batch:
        """Bytes are pixels, and become floats from 0 to 1. Other integers are indices."""
        if isinstance(self.source, Labelled):
            chosen = self.source.samples[indices]
            native = np.ascontiguousarray(chosen, chosen.dtype.newbyteorder("="))
            samples, labels = (
                torch.from_numpy(native),
                torch.from_numpy(self.source.labels[indices]),
            )
        else:
            samples, labels = _collated(self.source, indices.tolist())
        if samples.dtype in (torch.uint8, torch.bool):
            return samples / (255 if samples.dtype == torch.uint8 else 1), labels
        return samples.float() if samples.is_floating_point() else samples.long(), labels


def _collated(dataset: Any, indices: list[int]) -> Batch:
    try:
        samples, labels = torch.utils.data.default_collate([dataset[index] for index in indices])
        if labels.is_floating_point() or labels.numel() != len(indices):
            raise ValueError("a label is not one whole number")
        return torch.as_tensor(samples), labels.long().flatten()
    except Exception as error:  # the user's own code may raise anything
        raise UsageError(
            quoting(
                "A batch cannot be made of the data set. Each item must be a tensor of the same "
                "shape, and a class number.",
                "PyTorch",
                error,
            )
        ) from error


def open_samples(given: Any, purpose: Purpose = "train") -> Samples:
    """Open a data set."""
    given = given() if callable(given) else given
    if isinstance(given, str | os.PathLike):
        given = read_labelled(Path(given).expanduser(), purpose, is_only_purpose=True)
    if not (
        hasattr(given, "__len__") and (isinstance(given, Labelled) or hasattr(given, "__getitem__"))
    ):
        raise UsageError(
            f"A {type(given).__name__} is no data set. Give a path, or a Dataset with a length."
        )
    if not len(given):
        raise UsageError(f"The {purpose} data set is empty. Give at least one sample.")
    return Samples(given, np.arange(len(given)))


def pooled(parts: Sequence[Samples]) -> Samples:
    """Several sets of samples as one."""

    class Pool:
        def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
            part = parts[(place := int(np.searchsorted(starts, index, "right")) - 1)]
            samples, labels = part._take(part.indices[index - starts[place] :][:1])
            return samples[0], labels[0]

    starts = np.cumsum([0, *map(len, parts)])
    return parts[0] if len(parts) == 1 else Samples(Pool(), np.arange(starts[-1]))
