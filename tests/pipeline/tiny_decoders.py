"""Runnable language models of a few kilobytes, in both exporters' forms, with a tokenizer."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH, HEADS, BLOCKS, VOCABULARY, MOST_TOKENS = 64, 2, 3, 258, 96
END, TEMPLATE = 257, "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}"
_SIZE = WIDTH // HEADS


class _Nodes:
    def __init__(self):
        self.nodes, self.weights, self.random = [], {}, np.random.RandomState(0)

    def add(self, scope, op, *inputs, out=None, **attrs):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        name = f"/{scope}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, out or [f"{name}/y"], name, **attrs))
        return self.nodes[-1].output[0]

    def constant(self, value):
        array = np.asarray(value)
        name = f"w{len(self.weights)}"
        self.weights[name] = array.astype("f") if array.dtype.kind == "f" else array
        return name

    def project(self, scope, x, width=WIDTH, out=None):
        return self.add(scope, "MatMul", x, self.random.randn(WIDTH, width) / 4, out=out)


def _fused_attention(to):
    count = to.add("mask", "ReduceSum", "attention_mask", [1], keepdims=0)
    last = to.add("mask", "Cast", to.add("mask", "Sub", count, [1]), to=TensorProto.INT32)
    total = to.add("mask", "Gather", to.add("mask", "Shape", "attention_mask"), 1)
    total = to.add("mask", "Cast", total, to=TensorProto.INT32)
    angles = np.outer(np.arange(MOST_TOKENS), 0.8 ** np.arange(_SIZE // 2))
    tables = to.constant(np.cos(angles)), to.constant(np.sin(angles))
    settings = {"domain": "com.microsoft", "num_heads": HEADS, "kv_num_heads": HEADS}

    def attend(scope, x, pasts, presents):
        given = to.project(scope, x, 3 * WIDTH), "", "", *pasts, last, total, *tables
        out = [f"/{scope}/attended", *presents]
        return to.add(scope, "GroupQueryAttention", *given, out=out, do_rotary=1, **settings)

    return attend


def _plain_attention(to):
    """As from PyTorch, it takes its sizes from the tokens, the first cache and the activations."""
    new = to.add("mask", "Gather", to.add("mask", "Shape", "input_ids"), 1)
    past = to.add("mask", "Gather", to.add("mask", "Shape", "past_key_values.0.key"), 2)
    columns = to.add("mask", "Range", 0, to.add("mask", "Add", past, new), 1)
    seen = to.add("mask", "LessOrEqual", columns, to.add("mask", "Unsqueeze", "position_ids", [2]))
    given = to.add("mask", "Cast", "attention_mask", to=TensorProto.BOOL)
    bias = to.add("mask", "Where", to.add("mask", "And", seen, given), 0.0, -1e9)

    def attend(scope, x, pasts, presents):
        rows = to.add(scope, "Slice", to.add(scope, "Shape", x), [0], [2])

        def by_head():
            shape = to.add(scope, "Concat", rows, [HEADS, _SIZE], axis=0)
            heads = to.add(scope, "Reshape", to.project(scope, x), shape)
            return to.add(scope, "Transpose", heads, perm=[0, 2, 1, 3])

        keys, values = (
            to.add(scope, "Concat", past, by_head(), axis=2, out=[present])
            for past, present in zip(pasts, presents, strict=True)
        )
        keys = to.add(scope, "Transpose", keys, perm=[0, 1, 3, 2])
        scores = to.add(scope, "Mul", to.add(scope, "MatMul", by_head(), keys), _SIZE**-0.5)
        shares = to.add(scope, "Softmax", to.add(scope, "Add", scores, bias))
        mixed = to.add(scope, "MatMul", shares, values)
        mixed = to.add(scope, "Transpose", mixed, perm=[0, 2, 1, 3])
        return to.add(scope, "Reshape", mixed, to.add(scope, "Concat", rows, [WIDTH], axis=0))

    return attend


def _graph(form):
    to, declare = _Nodes(), helper.make_tensor_value_info
    lengths = {"input_ids": "new", "attention_mask": "total"}
    lengths |= {} if form == "builder" else {"position_ids": "new"}
    inputs = [declare(name, TensorProto.INT64, ["batch", x]) for name, x in lengths.items()]
    outputs = [declare("logits", TensorProto.FLOAT, ["batch", "new", VOCABULARY])]
    x = to.add("embed", "Gather", to.random.randn(VOCABULARY, WIDTH), "input_ids")
    attend = _fused_attention(to) if form == "builder" else _plain_attention(to)
    for index in range(BLOCKS):
        scope, names = f"layers.{index}", (f"{index}.key", f"{index}.value")
        pasts, presents = (
            [f"{x}.{name}" for name in names] for x in ("past_key_values", "present")
        )
        inputs += [declare(x, TensorProto.FLOAT, ["batch", HEADS, "past", _SIZE]) for x in pasts]
        outputs += [
            declare(x, TensorProto.FLOAT, ["batch", HEADS, "total", _SIZE]) for x in presents
        ]
        normal = to.add(scope, "LayerNormalization", x, np.ones(WIDTH))
        x = to.add(scope, "Add", x, to.project(scope, attend(scope, normal, pasts, presents)))
    to.project("head", x, VOCABULARY, ["logits"])
    weights = [numpy_helper.from_array(x, name) for name, x in to.weights.items()]
    if form != "merged":
        return helper.make_graph(to.nodes, form, inputs, outputs, weights)
    names = [x.name for x in outputs]
    body = helper.make_graph(to.nodes, "branch", [], outputs)
    for node in body.node:
        for listed in (node.input, node.output):
            listed[:] = [f"inner.{x}" if x in names else x for x in listed]
    for value in body.output:
        value.name = f"inner.{value.name}"
    choice = helper.make_node("If", ["use_cache_branch"], names, then_branch=body, else_branch=body)
    inputs.append(declare("use_cache_branch", TensorProto.BOOL, [1]))
    return helper.make_graph([choice], form, inputs, outputs, weights)


def save_tokenizer(folder, **config):
    """A token for each byte, and two special ones."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [x for x in range(256) if x not in visible]
    letters = {chr(x): x for x in visible} | {chr(256 + i): x for i, x in enumerate(hidden)}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    described = {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": text, "special": True, **flags}
            for number, text in ((256, "<s>"), (END, "</s>"))
        ],
        "pre_tokenizer": level,
        "decoder": level,
        "model": {"type": "BPE", "vocab": letters, "merges": []},
    }
    (folder / "tokenizer.json").write_text(json.dumps(described))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def tiny_decoder(folder, form="builder", **tokenizer_config):
    """`form` is builder, optimum or merged. The builder's has its weights in another file."""
    folder.mkdir()
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(_graph(form), opset_imports=opsets, ir_version=9)
    outside = {"save_as_external_data": form == "builder", "location": "model.onnx.data"}
    onnx.save(model, folder / "model.onnx", **outside)
    save_tokenizer(folder, **tokenizer_config)
    return folder / "model.onnx"
