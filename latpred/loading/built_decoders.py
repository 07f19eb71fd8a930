"""Language models that are built from a description: a Hugging Face config, or a zoo name."""

from dataclasses import dataclass

from latpred.errors import ModelError
from latpred.graph.structure import Graph
from latpred.zoo.decoders import WEIGHT_BITS, DecoderConfig, decoder_graph

USUAL_PRECISION = "float32"


@dataclass(frozen=True)
class BuiltDecoder:
    """Gives the graph for any counts of new and past tokens."""

    name: str
    config: DecoderConfig
    precision: str | None  # as the user gave it

    def __post_init__(self) -> None:
        if self.precision not in (None, *WEIGHT_BITS):
            raise ModelError(
                f"--precision cannot be '{self.precision}'. Choose from: {', '.join(WEIGHT_BITS)}."
            )

    def __call__(self, new_tokens: int, past_tokens: int) -> Graph:
        config = self.config.in_precision(self.precision or USUAL_PRECISION)
        return decoder_graph(self.name, config, new_tokens, past_tokens)

    @property
    def note(self) -> str:
        note = (
            "This is the model as onnxruntime-genai's builder would export it for a CPU, in "
            f"{self.precision or USUAL_PRECISION}."
        )
        return note if self.precision else f"{note} --precision also takes int8 and int4."
