"""Random language models of a few blocks, each of another size and precision."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, cycle, islice, product

from latpred.graph.structure import Graph
from latpred.profiler.networks.blocks import Draws
from latpred.profiler.networks.generator import Limits, draws_for
from latpred.profiler.timing.store import Role, Store
from latpred.profiles.target import Target
from latpred.zoo.decoders import WEIGHT_BITS, DecoderBlock, DecoderConfig, decoder_graph

NAME_PREFIX = "decoder#"
# The ranges of new tokens, in turn. The first three networks cover every type of kernel.
_PROMPTS = (None, "short_prompt", "long_prompt", None, "medium_prompt", "long_prompt")
# Times the limits of other networks. Weights must outgrow the caches, as a real model's do.
_MORE_WEIGHTS, _MORE_MACS = 2.0, 3.0
_TURN, _ROUNDS = 12, 2  # a network's visits are a turn apart, so that one may find a calm moment
_MOST_REFUSALS = 6
_MOST_BLOCKS, _HEAD_SHARE, _MATRICES_PER_BLOCK = 12, 0.2, 12


def decoder_rotation(store: Store, limits: Limits, target: Target) -> Iterator[Graph]:
    """It goes by the store alone. Record each network's visit or failure before the next."""
    if target.runtime != "onnxruntime":  # the operators are its own
        return
    for first in count(0, _TURN):
        for visits, seed in product(range(_ROUNDS), range(first, first + _TURN)):
            tallies = {tally.name: tally for tally in store.tallies(Role.DECODER)}
            if sum(not tally.visits for tally in tallies.values()) >= _MOST_REFUSALS:
                return
            if (tally := tallies.get(f"{NAME_PREFIX}{seed}")) is None:
                yield decoder_network(seed, limits)
            elif tally.visits <= visits and not tally.failures:
                yield store.graph(Role.DECODER, tally.name)


def decoder_network(seed: int, limits: Limits) -> Graph:
    """The same arguments give the same network. A slow or small device gets a smaller one."""
    draw = draws_for(name := f"{NAME_PREFIX}{seed}")
    room = min(limits.multiply_adds / Limits.usual().multiply_adds, 1)
    prompt = _PROMPTS[seed % len(_PROMPTS)]
    new = max(round(draw.between(prompt) * room**0.5), 2) if prompt else 1
    past = 0 if prompt else round(draw.between("past_tokens"))
    size_bytes = _MORE_WEIGHTS * limits.weight_bytes * draw.between("decoder_weight_share")
    parameters = _MORE_MACS * limits.multiply_adds / new
    # Three blocks, one of each precision, should fit.
    widest = (min(parameters / 3, size_bytes / 6) / _MATRICES_PER_BLOCK) ** 0.5
    width = _in_blocks(min(draw.between("decoder_width"), widest))
    blocks: list[DecoderBlock] = []
    for precision in islice(cycle(WEIGHT_BITS), seed // 2 % 3, None):
        blocks.append(block := _block(draw, width, precision))
        attending = 2 * block.head_size * (block.heads + block.key_heads)
        own = width * (attending + 3 * block.inner_width)
        parameters -= own / (1 - _HEAD_SHARE)
        size_bytes -= own * WEIGHT_BITS[precision] / 8 / (1 - _HEAD_SHARE)
        if len(blocks) == _MOST_BLOCKS or (len(blocks) >= 3 and min(parameters, size_bytes) < 0):
            break
    inner = sum(block.inner_width for block in blocks)
    vocabulary = _in_blocks(inner * draw.between("vocabulary_share"))
    config = DecoderConfig(width, vocabulary, tuple(blocks), most_tokens=past + new)
    if blocks[-1].precision == "float32":  # a tied matrix would be transposed as the model loads
        config = replace(config, is_tied=False)
    return decoder_graph(name, config, new, past)


def _block(draw: Draws, width: int, precision: str) -> DecoderBlock:
    size, sharing = draw.number("decoder_head_size"), draw.number("heads_per_key")
    key_heads = max(round(width * draw.between("attention_width") / size / sharing), 1)
    inner_width = _in_blocks(width * draw.between("decoder_widening"))
    in_floats = precision == "int4" and draw.chance("packed_in_floats")
    sizes = key_heads * sharing, key_heads, size, inner_width
    return DecoderBlock(*sizes, precision, computes_in_floats=in_floats)


def _in_blocks(size: float) -> int:
    return max(round(size / 64), 1) * 64
