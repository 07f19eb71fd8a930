"""What makes a graph one step of a language model: its tokens, and its key-value cache."""

from dataclasses import dataclass

from latpred.errors import ModelError

PROMPT, TOKEN = PHASES = "prompt", "token"
ONE_RUN = "To predict one run of it, give --shape and no token flag."  # of what is no decoder


class NoDecoderError(ModelError):
    """A model cannot be read as a decoder. Without a message, it does not look like one at all."""


@dataclass(frozen=True)
class Cache:
    """An output of one step that is an input of the next."""

    past: str
    present: str
    axis: int = 2  # along which it grows by the new tokens


@dataclass(frozen=True)
class DecoderStep:
    """One run on new tokens, after past ones that are in the cache. The names are of tensors."""

    new_tokens: int
    past_tokens: int
    caches: tuple[Cache, ...]
    tokens: str = "input_ids"
    logits: str = "logits"
    mask: str | None = "attention_mask"  # a one for each past and each new token
    positions: str | None = None  # of the new tokens
    has_past: str | None = None  # chooses the branch of a merged model
    most_tokens: int | None = None  # the longest context that the model allows, if it is known

    @property
    def context_tokens(self) -> int:
        return self.past_tokens + self.new_tokens

    @property
    def phase(self) -> str:
        """Reading a prompt is bound by arithmetic, and adding a token by the speed of memory."""
        return TOKEN if self.new_tokens == 1 else PROMPT
