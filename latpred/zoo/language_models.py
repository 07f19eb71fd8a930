"""Well-known language models, by their published sizes."""

from latpred.zoo.decoders import DecoderBlock, DecoderConfig


def _smollm2(width: int, layers: int, key_heads: int, inner_width: int) -> DecoderConfig:
    block = DecoderBlock(width // 64, key_heads, 64, inner_width)
    return DecoderConfig(width, vocabulary=49152, blocks=(block,) * layers, most_tokens=8192)


# The first size of each is its default.
LANGUAGE_MODELS = {
    "smollm2": {
        "135m": _smollm2(576, layers=30, key_heads=3, inner_width=1536),
        "360m": _smollm2(960, layers=32, key_heads=5, inner_width=2560),
        "1.7b": _smollm2(2048, layers=24, key_heads=32, inner_width=8192),
    },
}
