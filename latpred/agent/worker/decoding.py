"""A stage of a language model, which keeps its layers' caches from one step to the next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..protocol.pipeline import CountedSpec, RefusalError, StageSpec
from ..runtimes import Feeds, RuntimeSession
from .tensors import START

_MOST_TOKENS = 1 << 24


class DecoderStage:
    def __init__(self, stage: StageSpec, session: RuntimeSession) -> None:
        """Begin with no tokens."""
        self._spec, self._outputs, self._session = stage["decoding"], stage["outputs"], session
        self._caches: Feeds = {}
        self._cached_tokens = 0

    def step(self, given: tuple[Feeds, Sequence[int]]) -> list[Any]:
        """Run on new tokens. Without past ones, a new conversation begins."""
        (feeds, (new, past)), caches = given, self._spec["caches"]
        if not 0 < new <= _MOST_TOKENS or past not in (0, self._cached_tokens):
            raise RefusalError(
                f"{new} tokens after {past} do not suit a cache of {self._cached_tokens}"
            )
        if not past:
            self._caches = {x["past"]: np.zeros(x["empty_shape"], x["dtype"]) for x in caches}
        feeds.pop(START, None)
        counted = {name: _counted(x, new, past) for name, x in self._spec["counted"].items()}
        self._session.feed({**feeds, **counted, **self._caches})
        self._session.run()
        made = dict(zip(self._outputs, self._session.outputs()))
        self._session.feed({})  # or it would hold the old caches too
        self._caches = {x["past"]: made[x["present"]] for x in caches}
        self._cached_tokens = past + new
        if (name := self._spec["logits"]) in made:
            last = made[name].reshape(-1, made[name].shape[-1])[-1]
            made[name] = np.array([last.argmax()], np.int64)
        return list(made.values())


def _counted(spec: CountedSpec, new: int, past: int) -> Any:
    kind, shape, dtype = spec["kind"], spec["shape"], spec["dtype"]
    if kind == "mask":
        return np.ones((*shape[:-1], past + new), dtype)
    if kind == "positions":
        return np.tile(np.arange(past, past + new, dtype=dtype), (*shape[:-1], 1))
    if kind == "has_past":
        return np.full(shape, past > 0, dtype)
    return np.array([a + b * new + c * past for a, b, c in spec["terms"]], dtype).reshape(shape)
