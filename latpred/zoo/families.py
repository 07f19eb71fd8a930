"""The Llama-like families, and the decoder that a Hugging Face config.json of one describes."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from latpred.errors import ModelError, cause_of, shortened
from latpred.zoo.decoders import DecoderBlock, DecoderConfig

# What transformers assumes for each `model_type`, where a config leaves it out.
_FAMILIES: Mapping[str, Mapping[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"max_position_embeddings": 131072, "num_key_value_heads": 8},
    "qwen2": {"num_key_value_heads": 32},
    "qwen3": {"num_key_value_heads": 32, "head_dim": 128},
    "smollm3": {"num_key_value_heads": 4, "tie_word_embeddings": True, "no_rope_layer_interval": 4},
}
_EXPERT_KEYS = ("num_local_experts", "num_experts", "n_routed_experts")
_EXPORT = (
    "Export it to ONNX, with onnxruntime-genai's builder or `optimum-cli export onnx`, and name "
    "the result."
)
_KNOWN = "A config.json is enough only for Llama, Mistral, Qwen2, Qwen3 and SmolLM."

_Few = Annotated[int, Field(gt=0, le=1024)]
_Many = Annotated[int, Field(gt=0, le=2**20)]


class _Sizes(BaseModel):
    hidden_size: Annotated[int, Field(gt=0, le=2**16)]
    intermediate_size: _Many
    vocab_size: _Many
    num_hidden_layers: _Few
    num_attention_heads: _Few
    num_key_value_heads: _Few | None = None
    head_dim: _Few | None = None
    max_position_embeddings: Annotated[int, Field(gt=0, le=2**24)] = 32768
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    hidden_act: str = "silu"
    use_sliding_window: bool = False
    sliding_window: Annotated[int, Field(le=2**24)] | None = None
    max_window_layers: int = 28
    layer_types: list[str] | None = None
    no_rope_layers: list[bool] | None = None  # despite its name, true where a layer rotates
    no_rope_layer_interval: _Few | None = None

    def rotates(self, index: int) -> bool:
        if self.no_rope_layers and index < len(self.no_rope_layers):
            return self.no_rope_layers[index]
        return not self.no_rope_layer_interval or (index + 1) % self.no_rope_layer_interval > 0

    def window(self, index: int) -> int:
        """The builder goes by the layers' types, and so gives Mistral no window."""
        if self.layer_types is not None:
            slides = self.layer_types[index : index + 1] == ["sliding_attention"]
        elif self.no_rope_layer_interval:
            slides = self.use_sliding_window and not self.rotates(index)
        else:
            slides = self.use_sliding_window and index >= self.max_window_layers
        return self.sliding_window if slides and self.sliding_window else -1


def decoder_config(settings: Mapping[str, Any]) -> DecoderConfig:
    """In float32. Raises `ModelError` for another family, or for sizes that make no model."""
    family = _family_of(settings)
    try:
        sizes = _Sizes.model_validate({**_FAMILIES[family], **settings})
    except ValidationError as error:
        raise _wrong(cause_of(error)) from None
    heads = sizes.num_attention_heads
    key_heads = sizes.num_key_value_heads or heads
    head_size = sizes.head_dim or sizes.hidden_size // heads
    if heads % key_heads:
        raise _wrong(f"{heads} attention heads cannot share {key_heads} key-value heads equally")
    if not head_size or head_size % 2:
        raise _wrong(f"rotary embeddings need heads of an even size, not {head_size}")
    if sizes.hidden_act not in ("silu", "swish"):
        shown = shortened(sizes.hidden_act, 40)
        raise ModelError(f"Its hidden_act is '{shown}', and only 'silu' is built. {_EXPORT}")
    has_bias = sizes.attention_bias and family not in ("mistral", "qwen2")
    blocks = (
        DecoderBlock(
            heads,
            key_heads,
            head_size,
            sizes.intermediate_size,
            has_bias=has_bias or family == "qwen2",
            has_output_bias=has_bias,
            has_inner_bias=sizes.mlp_bias and family in ("llama", "smollm3"),
            normalises_heads=family == "qwen3",
            rotates=sizes.rotates(index),
            window=sizes.window(index),
        )
        for index in range(sizes.num_hidden_layers)
    )
    most_tokens, is_tied = sizes.max_position_embeddings, sizes.tie_word_embeddings
    return DecoderConfig(sizes.hidden_size, sizes.vocab_size, tuple(blocks), most_tokens, is_tied)


def _family_of(settings: Mapping[str, Any]) -> str:
    classes = settings.get("architectures")
    first = str(classes[0]) if isinstance(classes, list) and classes else ""
    family = str(settings.get("model_type") or first.removesuffix("ForCausalLM")).lower()
    shown = f"'{shortened(family, 40)}'"
    if any(settings.get(key) for key in _EXPERT_KEYS):
        raise ModelError(f"{shown} is a mixture of experts. {_KNOWN} {_EXPORT}")
    if settings.get("is_encoder_decoder"):
        raise ModelError(
            f"{shown} is an encoder-decoder. {_KNOWN} Export it with `optimum-cli export onnx`, "
            "and predict each file with --shape."
        )
    if family not in _FAMILIES:
        raise ModelError(f"The family {shown} is unknown. {_KNOWN} {_EXPORT}")
    if "For" in first and not first.endswith("ForCausalLM"):
        raise ModelError(f"A {shortened(first, 60)} generates no text. {_EXPORT}")
    return family


def _wrong(cause: str) -> ModelError:
    return ModelError(f"The config describes no model: {cause}. Correct it, or download it again.")
