"""Divides one data set among clients, for experiments."""

import re
from collections.abc import Callable

import numpy as np

from latpred.errors import UsageError
from latpred.graph.structure import Array

WHOLE = "all"
_USUAL_CONCENTRATION = 0.5
_MOST_DRAWS = 100


def checked_shares(given: str) -> str:
    """The canonical text of `--shares`, as a checkpoint stores it."""
    text = str(given).strip().lower()
    found = re.fullmatch(r"dirichlet(?:\s*[:=]\s*(\d{1,6}\.?\d{0,6}|\.\d{1,6}))?", text)
    if text in ("even", WHOLE):
        return text
    if found is None or not (concentration := float(found[1] or _USUAL_CONCENTRATION)):
        raise UsageError(f"--shares cannot be '{given}'. Choose even, all, or dirichlet:0.5.")
    return f"dirichlet:{concentration:g}"


def divided(
    count: int, labels: Callable[[], Array], shares: str, clients: int, seed: int
) -> list[Array]:
    """Each client's indices. With Dirichlet shares, each class is divided by a draw of its own."""
    random = np.random.RandomState(seed)  # its numbers are the same in every NumPy
    if shares == WHOLE:
        return [np.arange(count)] * clients
    if count < clients:
        raise UsageError(f"{count} sample(s) cannot go to {clients} clients. Give fewer clients.")
    order = random.permutation(count)
    if shares == "even":
        return list(map(np.sort, np.array_split(order, clients)))
    concentration, shuffled = float(shares.partition(":")[2]), labels()[order]
    classes = [order[shuffled == label] for label in np.unique(shuffled)]
    for _ in range(_MOST_DRAWS):
        parts = [
            np.split(own, (np.nan_to_num(drawn).cumsum()[:-1] * len(own)).round().astype(int))
            for own in classes
            for drawn in [random.dirichlet([concentration] * clients)]
        ]
        found = [np.sort(np.concatenate(own)) for own in zip(*parts, strict=True)]
        if min(map(len, found)) > 1:
            return found
    raise UsageError(f"--shares {shares} leaves a client without data. Give a larger number.")
