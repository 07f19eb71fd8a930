"""What a pipeline's worker spends beside its stages: on frames, sending, and encodings."""

from dataclasses import dataclass

from pydantic import NonNegativeFloat

# A worker's costs, in round trips of a bare encrypted message. They are fitted to the CPU time of
# each thread in pipelines on a Xeon, and `benchmarks.promises` checks them.
_FRAME_MESSAGES, _TENSOR_MESSAGES, _SHARE_OF_EACH_END = 2.2, 1.1, 0.75
# A model that takes this long leaves none of the worker's code in the caches, and a thread that
# has to be woken loses about half as much.
_EVICTING_MS, _COLD_FACTOR, _WOKEN_FACTOR = 5.0, 6.0, 3.0
# A slower processor loses less on such plain code than on a network's vector code.
_PLAIN_CODE_POWER = 0.6
_USUAL_MS_PER_MAC = 1.6e-8


@dataclass(frozen=True)
class SizedCost:
    each_ms: NonNegativeFloat = 0.0
    ms_per_mb: NonNegativeFloat = 0.0

    def of(self, size_bytes: float) -> float:
        return self.each_ms + self.ms_per_mb * size_bytes / 1e6

    def times(self, factor: float) -> "SizedCost":
        return SizedCost(self.each_ms * factor, self.ms_per_mb * factor)


@dataclass(frozen=True)
class Handling:
    """CPU times by the name of what was timed. Sizes are those of the tensor as float32."""

    costs: dict[str, SizedCost]

    def frame_ms(self, model_ms: float) -> float:
        """For starting a frame on the source and returning its results from the sink."""
        return _FRAME_MESSAGES * self.costs["message"].each_ms * _coldness(model_ms)

    def tensor(self, model_ms: float, is_alone: bool = False) -> SizedCost:
        """At either end of a link: in a stream of frames, or for a frame that `is_alone`."""
        message, factor = self.costs["message"], max(_coldness(model_ms), _WOKEN_FACTOR * is_alone)
        each_ms = _TENSOR_MESSAGES * message.each_ms * factor
        return SizedCost(each_ms, _SHARE_OF_EACH_END * message.ms_per_mb)

    def coding_ms(self, encoding: str, raw_bytes: int) -> tuple[float, float]:
        encode, decode = (self.costs[f"{step} {encoding}"] for step in ("encode", "decode"))
        return encode.of(raw_bytes), decode.of(raw_bytes)

    def times(self, factor: float) -> "Handling":
        return Handling({name: cost.times(factor) for name, cost in self.costs.items()})


def _coldness(model_ms: float) -> float:
    return 1 + (_COLD_FACTOR - 1) * min(model_ms / _EVICTING_MS, 1)


# On one core of a Xeon at 2.6 GHz, which takes `_USUAL_MS_PER_MAC`.
_USUAL = Handling(
    {
        "message": SizedCost(0.045, 1.9),
        "encode float16": SizedCost(0.015, 2.2),
        "decode float16": SizedCost(0.002, 1.6),
        "encode int8": SizedCost(0.07, 1.4),
        "decode int8": SizedCost(0.03, 0.4),
        "encode uint8": SizedCost(0.04, 0.3),
        "decode uint8": SizedCost(0.03, 0.1),
        "encode jpeg": SizedCost(0.15, 1.0),
        "decode jpeg": SizedCost(0.2, 1.3),
    }
)


def estimated_handling(ms_per_mac: float) -> Handling:
    """From the speed of one core. A faster figure may be an accelerator's, so it does not count."""
    return _USUAL.times(max(ms_per_mac / _USUAL_MS_PER_MAC, 1) ** _PLAIN_CODE_POWER)
