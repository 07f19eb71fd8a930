"""Llama-like language models, with the layers that onnxruntime-genai's builder writes for a CPU."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from latpred.graph.assembler import Assembler
from latpred.graph.decoding import Cache, DecoderStep
from latpred.graph.structure import Graph, Tensor

WEIGHT_BITS = {"float32": 32, "int8": 8, "int4": 4}
_OWN = "com.microsoft:"
_BLOCK, _INTEGERS = 32, 4  # the builder's `block_size` and `accuracy_level`


@dataclass(frozen=True)
class DecoderBlock:
    heads: int
    key_heads: int
    head_size: int
    inner_width: int
    precision: str = "float32"  # of its matrices
    has_bias: bool = False  # of the queries, keys and values
    normalises_heads: bool = False  # of the queries and keys
    window: int = -1  # the most tokens that it looks back, if that is limited
    computes_in_floats: bool = False  # although its weights are integers, as in some other exports
    has_output_bias: bool = False  # of the product after the attention
    has_inner_bias: bool = False  # of the feed-forward products
    rotates: bool = True  # the queries and keys, by their positions


@dataclass(frozen=True)
class DecoderConfig:
    width: int
    vocabulary: int
    blocks: tuple[DecoderBlock, ...]
    most_tokens: int
    is_tied: bool = True  # the embedding shares its weights with the last product

    def in_precision(self, precision: str) -> "DecoderConfig":
        return replace(self, blocks=tuple(replace(x, precision=precision) for x in self.blocks))


def decoder_graph(name: str, config: DecoderConfig, new_tokens: int, past_tokens: int) -> Graph:
    return _Builder(config, new_tokens, past_tokens).build(name)


class _Builder:
    def __init__(self, config: DecoderConfig, new_tokens: int, past_tokens: int) -> None:
        self._config, self._new, self._past = config, new_tokens, past_tokens
        self._graph, self._presents = Assembler(), list[Tensor]()
        self._constants: dict[str, Tensor] = {}
        self._tokens = self._graph.add_input("input_ids", (1, new_tokens), "int64")
        self._lengths = self._read_mask()
        half_head = min(block.head_size for block in config.blocks) // 2
        self._angles = [
            _weight(f"{x}_cache", config.most_tokens, half_head) for x in ("cos", "sin")
        ]

    def build(self, name: str) -> Graph:
        config, last = self._config, self._config.blocks[-1]
        head = self._matrix("/lm_head", config.width, config.vocabulary, last.precision)
        residual = self._embed(head)
        gain = _weight("model.layers.0.input_layernorm.weight", config.width)
        x = self._layer("/model/layers.0/input_layernorm", _NORM, residual, gain, **_NORM_SETTINGS)
        for index, block in enumerate(config.blocks):
            scope = f"/model/layers.{index}"
            x = self._attend(index, block, x)
            x, residual = self._join(f"{scope}/post_attention_layernorm", residual, x)
            x = self._feed_forward(f"{scope}/mlp", block, x)
            is_last = index + 1 == len(config.blocks)
            after = "final_norm_layernorm" if is_last else "input_layernorm"
            x, residual = self._join(f"/model/layers.{index + 1}/{after}", residual, x, is_last)
        logits = self._multiply("/lm_head", x, head, config.vocabulary, last, "logits")
        caches = (
            Cache(x.name.replace("present", "past_key_values"), x.name) for x in self._presents
        )
        step = DecoderStep(self._new, self._past, tuple(caches), most_tokens=config.most_tokens)
        return replace(self._graph.finish(name, [logits, *self._presents]), step=step)

    def _layer(self, scope: str, op: str, *inputs: Tensor, out: str = "", **attrs: Any) -> Tensor:
        name = f"{scope}/{op.removeprefix(_OWN)}"
        return self._graph.add_layer(name, op, inputs, [out or f"{name}/output_0"], attrs)[0]

    def _read_mask(self) -> tuple[Tensor, Tensor]:
        """The last position, and the count of tokens."""
        scope, total = "/model/attn_mask_reformat", self._past + self._new
        mask = self._graph.add_input("attention_mask", (1, total), "int64")
        one = self._sizes(1)
        count = self._layer(scope, "ReduceSum", mask, one, keepdims=0)
        last = self._layer(scope, "Cast", self._layer(scope, "Sub", count, one), to="int32")
        return last, _literal("total_tokens", total, "int32")

    def _embed(self, head: list[Tensor]) -> Tensor:
        config, scope = self._config, "/model/embed_tokens"
        rows, width = config.vocabulary, config.width
        bits = WEIGHT_BITS[config.blocks[-1].precision]
        if not config.is_tied or bits == 8:  # the builder looks up rows of 4 bits, but not of 8
            table = _weight("model.embed_tokens.weight", rows, width)
        elif len(head) == 1:
            table = self._layer(scope, "Transpose", head[0], perm=[1, 0])
        else:
            table = self._layer(scope, "Reshape", head[0], self._sizes(rows, -1))
            layout: dict[str, Any] = {"bits": bits, "block_size": _BLOCK, "quantize_axis": 1}
            op = _OWN + "GatherBlockQuantized"
            return self._layer(scope, op, table, self._tokens, head[1], gather_axis=0, **layout)
        return self._layer(scope, "Gather", table, self._tokens)

    def _matrix(self, scope: str, depth: int, width: int, precision: str) -> list[Tensor]:
        name, blocks = f"{_dotted(scope)}.MatMul.weight", -(-depth // _BLOCK)
        if precision == "float32":
            return [_weight(name, depth, width)]
        packed = (width, blocks, _BLOCK * WEIGHT_BITS[precision] // 8)
        return [
            Tensor(f"{name}_Q", packed, "uint8", True),
            _weight(f"{name}_scales", width, blocks),
        ]

    def _multiply(
        self,
        scope: str,
        x: Tensor,
        matrix: list[Tensor],
        width: int,
        block: DecoderBlock,
        out: str = "",
    ) -> Tensor:
        if (precision := block.precision) == "float32":
            return self._layer(scope, "MatMul", x, *matrix, out=out)
        sizes: dict[str, Any] = {"K": x.shape[-1], "N": width, "bits": WEIGHT_BITS[precision]}
        sizes |= {
            "block_size": _BLOCK,
            "accuracy_level": 0 if block.computes_in_floats else _INTEGERS,
        }
        return self._layer(scope, _OWN + "MatMulNBits", x, *matrix, out=out, **sizes)

    def _project(
        self, scope: str, x: Tensor, width: int, block: DecoderBlock, has_bias: bool
    ) -> Tensor:
        matrix = self._matrix(scope, x.shape[-1], width, block.precision)
        product = self._multiply(scope, x, matrix, width, block)
        if not has_bias:
            return product
        return self._layer(scope, "Add", product, _weight(f"{_dotted(scope)}.Add.bias", width))

    def _join(
        self, scope: str, residual: Tensor, x: Tensor, is_last: bool = False
    ) -> tuple[Tensor, Tensor]:
        """The normalised sum, and the sum."""
        gain = _weight(f"{_dotted(scope)}.weight", self._config.width)
        names = [f"{scope}/output_0", *([] if is_last else [None, None, f"{scope}/output_3"])]
        op = _OWN + "SkipSimplifiedLayerNormalization"
        made = self._graph.add_layer(
            f"{scope}/SkipLayerNorm", op, (residual, x, gain), names, {"epsilon": 1e-5}
        )
        return made[0], made[-1]

    def _attend(self, index: int, block: DecoderBlock, x: Tensor) -> Tensor:
        scope, size = f"/model/layers.{index}/attn", block.head_size
        widths = [count * size for count in (block.heads, block.key_heads, block.key_heads)]
        packed = self._project(f"{scope}/qkv_proj", x, sum(widths), block, block.has_bias)
        given: list[Tensor | None] = [packed, None, None]
        if block.normalises_heads:
            name = f"{scope}/qkv_proj/Split"
            inputs = packed, self._sizes(*widths)
            parts = [f"{name}/output_{part}" for part in range(3)]
            q, k, v = self._graph.add_layer(name, "Split", inputs, parts, {"axis": -1})
            q, k = (
                self._by_head(f"{scope}/q_norm", q, size),
                self._by_head(f"{scope}/k_norm", k, size),
            )
            given = [q, k, v]
        slides = block.window > 0  # its cache then has the window's size from the start
        held = (1, block.key_heads, block.window if slides else self._past, size)
        names = (f"{index}.key", f"{index}.value")
        pasts = [self._graph.add_input(f"past_key_values.{x}", held, "float32") for x in names]
        settings = {"num_heads": block.heads, "kv_num_heads": block.key_heads}
        settings |= {"do_rotary": int(block.rotates), "local_window_size": block.window}
        attended, *presents = self._graph.add_layer(
            f"{scope}/GroupQueryAttention",
            _OWN + "GroupQueryAttention",
            (*given, *pasts, *self._lengths, *(self._angles if block.rotates else ())),
            [f"{scope}/GroupQueryAttention/output_0", *(f"present.{x}" for x in names)],
            settings | ({"sliding_window_cache": 1} if slides else {}),
        )
        self._presents += presents
        return self._project(
            f"{scope}/o_proj", attended, self._config.width, block, block.has_output_bias
        )

    def _by_head(self, scope: str, x: Tensor, size: int) -> Tensor:
        rows = self._layer(f"{scope}/in", "Reshape", x, self._sizes(0, -1, size))
        gain = _weight(f"{_dotted(scope)}.weight", size)
        normal = self._layer(scope, _NORM, rows, gain, **_NORM_SETTINGS)
        return self._layer(f"{scope}/out", "Reshape", normal, self._sizes(0, -1, x.shape[-1]))

    def _sizes(self, *sizes: int) -> Tensor:
        name = f"/model/constants/INT64/{list(sizes)}"
        return self._constants.setdefault(name, _literal(name, sizes, "int64"))

    def _feed_forward(self, scope: str, block: DecoderBlock, x: Tensor) -> Tensor:
        gate = self._project(
            f"{scope}/gate_proj", x, block.inner_width, block, block.has_inner_bias
        )
        up = self._project(f"{scope}/up_proj", x, block.inner_width, block, block.has_inner_bias)
        opening = self._layer(f"{scope}/act_fn", "Sigmoid", gate)
        gated = self._layer(scope, "Mul", self._layer(f"{scope}/act_fn", "Mul", gate, opening), up)
        return self._project(
            f"{scope}/down_proj", gated, self._config.width, block, block.has_inner_bias
        )


_NORM = "SimplifiedLayerNormalization"
_NORM_SETTINGS: dict[str, Any] = {"axis": -1, "epsilon": 1e-5, "stash_type": 1}


def _dotted(scope: str) -> str:
    return scope.strip("/").replace("/", ".")


def _weight(name: str, *shape: int) -> Tensor:
    return Tensor(name, shape, constant=True)


def _literal(name: str, value: Any, dtype: str) -> Tensor:
    array = np.array(value, dtype)
    return Tensor(name, array.shape, dtype, True, array)
