"""Decoders as exporters write them, their folders, and their configs."""

import json
import lzma

import numpy as np
import onnx
import onnxruntime
import pytest

from latpred.device.writing import written
from latpred.errors import ModelError, UsageError
from latpred.formats.options import input_options
from latpred.loading.batches import load_all
from latpred.loading.decoders import at_step, cache_bytes, token_step
from latpred.loading.folders import with_folders_opened
from latpred.loading.models import load_model

SIZES = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
}
LLAMA = {"architectures": ["LlamaForCausalLM"], "model_type": "llama", **SIZES}

# Plain attention with one head, whose keys are also its values.
ATTENTION = """
    x = Gather(table, {ids})
    axis = Constant<value_ints = [1]>()
    q = Unsqueeze(x, axis)
    {present} = {cache}
    turned = Transpose<perm = [0, 1, 3, 2]>({present})
    scores = MatMul(q, turned)
    mixed = MatMul(scores, {present})
    {logits} = Squeeze(mixed, axis)
"""
WITH_PAST = "Concat<axis = 2>({past}, q)"
TABLE = "<float[2, 4] table = {1, 2, 3, 4, 5, 6, 7, 8}>"


def export(inputs, outputs, body):
    head = '<ir_version: 8, opset_import: ["" : 17]>'
    return onnx.parser.parse_model(f"{head} tiny ({inputs}) => ({outputs}) {TABLE} {{ {body} }}")


def decoder(ids="input_ids", past="past_0", present="present_0", length="new", more=""):
    inputs = f"int64[batch, {length}] {ids}, int64[batch, total] attention_mask"
    inputs += f", float[batch, 1, past_length, 4] {past}{more}"
    outputs = f"float[batch, new, 4] logits, float[batch, 1, total, 4] {present}"
    cache = WITH_PAST.format(past=past)
    body = ATTENTION.format(ids=ids, present=present, cache=cache, logits="logits")
    return export(inputs, outputs, body)


def merged():
    def branch(cache):
        body = ATTENTION.format(ids="input_ids", present="kept", cache=cache, logits="y")
        return f"branch () => (float[b, n, 4] y, float[b, 1, t, 4] kept) {{ {body} }}"

    model = decoder(more=", bool[1] use_cache_branch")
    then, otherwise = branch(WITH_PAST.format(past="past_0")), branch("Identity(q)")
    body = f"logits, present_0 = If(use_cache_branch) <then_branch = {then}, "
    nodes = export("", "float[1] logits", f"{body} else_branch = {otherwise}>").graph.node
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def without_cache():
    body = ATTENTION.format(ids="input_ids", present="keys", cache="Identity(q)", logits="logits")
    return export("int64[batch, new] input_ids", "float[batch, new, 4] logits", body)


def tokens(prompt=None, context=None, **more):
    return input_options(None, None, prompt_tokens=prompt, context_tokens=context, **more)


def folder_with(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        is_model = isinstance(content, onnx.ModelProto)
        path.write_bytes(content.SerializeToString() if is_model else json.dumps(content).encode())
    return folder


def assert_runs_as_read(session, graph):
    feed = {x.name: np.ones(x.shape, x.dtype) if x.value is None else x.value for x in graph.inputs}
    results = session.run([x.name for x in graph.outputs], feed)
    assert [x.shape for x in results] == [x.shape for x in graph.outputs]
    assert graph.warnings == graph.uncounted == ()


def structure(graph):
    return [
        (x.op, [(t.shape, t.dtype) for t in (*x.inputs, *x.outputs) if t], x.attrs.get("bits"))
        for x in graph.layers
    ]


@pytest.mark.parametrize("make", [decoder, merged])
def test_each_step_has_the_shapes_that_the_runtime_gives(make):
    model = load_model(make(), tokens(5, 9))
    session = onnxruntime.InferenceSession(make().SerializeToString())
    for step, held in ((model, 5), (token_step(model), 9), (at_step(model, 3, 4), 7)):
        assert_runs_as_read(session, step.graph)
        assert cache_bytes(step.graph) == held * 4 * 4


@pytest.mark.parametrize(("file", "precision"), [("fp32", "float32"), ("int4", "int4")])
def test_the_zoo_has_the_builders_layers_and_weights(shared, tmp_path, file, precision):
    packed = shared / "models" / "language" / f"smollm2_135m.{file}.onnx.xz"
    (path := tmp_path / "model.onnx").write_bytes(lzma.decompress(packed.read_bytes()))
    read, built = load_model(path), load_model(f"zoo:smollm2,precision={precision}")
    path.unlink()  # other steps do not read it again
    for ours, theirs in ((built, read), (token_step(built), token_step(read))):
        assert structure(ours.graph) == structure(theirs.graph)
        assert ours.graph.weight_bytes == theirs.graph.weight_bytes
        assert set(ours.graph.step.caches) == set(theirs.graph.step.caches)
    assert read.graph.step.most_tokens == 8192  # from its rotary tables


@pytest.mark.parametrize(
    ("changes", "precision", "layers", "weight_bytes"),
    [  # of the files that onnxruntime-genai 0.18 writes
        ({"tie_word_embeddings": True}, "int8", 28, 235788),
        ({"attention_bias": True, "mlp_bias": True}, "int4", 38, 187148),
        ({"model_type": "qwen2"}, "float32", 30, 542988),
        ({"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True}, "int4", 42, 159596),
        ({"model_type": "mistral", "sliding_window": 64}, "int8", 28, 235788),
    ],
)
def test_a_config_gives_the_builders_model(changes, precision, layers, weight_bytes):
    graph = load_model(LLAMA | changes, tokens(precision=precision)).graph
    assert (len(graph.layers), graph.weight_bytes) == (layers, weight_bytes)


@pytest.mark.parametrize(
    "changes",
    [
        {"model_type": "qwen3", "head_dim": 32, "tie_word_embeddings": True},
        {"model_type": "smollm3", "no_rope_layers": [1, 0], "mlp_bias": True},
    ],
)
def test_a_configs_model_runs(changes, tmp_path):
    model = load_model(LLAMA | changes, tokens(5, precision="int4"))
    file = written(model)
    for name, pool in file.pools.items():
        (tmp_path / name).write_bytes(bytes(pool["size_bytes"]))
    (tmp_path / "model.onnx").write_bytes(file.data)
    assert_runs_as_read(onnxruntime.InferenceSession(tmp_path / "model.onnx"), model.graph)


@pytest.mark.parametrize(
    ("given", "limit", "counts", "said"),
    [
        ((None, None), 512, (128, 129), "a prompt of 128 tokens and a context of 129"),
        ((None, 20), 512, (20, 20), "a prompt of 20 tokens. --prompt-tokens"),
        ((512, None), 512, (512, 512), "a context of 512 tokens. --context-tokens"),
        ((None, None), 64, (63, 64), "a prompt of 63"),
    ],
)
def test_defaults_fit_the_model_and_are_said(given, limit, counts, said):
    model = load_model(LLAMA | {"max_position_embeddings": limit}, tokens(*given))
    assert (model.options.prompt_tokens, model.options.context_tokens) == counts
    assert said in model.graph.assumptions[0]
    assert "in float32. --precision" in model.graph.assumptions[1]


def test_the_builders_config_gives_the_names_and_the_limit(tmp_path):
    names = {"inputs": {"input_ids": "ids", "past_key_names": "old_%d"}}
    names |= {"outputs": {"present_key_names": "new_%d"}, "filename": "text.onnx"}
    config = {"model": {"context_length": 40, "decoder": names}}
    files = {"genai_config.json": config, "text.onnx": decoder("ids", "old_0", "new_0")}
    folder = folder_with(tmp_path, files)
    models = [load_model(folder / name) for name in ("", *files)]
    assert len({(x.sha256(), x.folder, x.graph.step) for x in models}) == 1
    assert (models[0].graph.step.tokens, models[0].options.context_tokens) == ("ids", 40)
    with pytest.raises(ModelError, match="--context-tokens 41 is past the model's limit of 40"):
        load_model(folder, tokens(8, 41))


def test_a_folder_holds_the_folders_of_language_models(tmp_path):
    files = {
        "built/genai_config.json": {},
        "built/model.onnx": decoder(),
        "hub/config.json": LLAMA,
        "hub/onnx/model.onnx": decoder(),
        "optimum/config.json": {"architectures": ["GPT2LMHeadModel"], "n_positions": 30},
        "optimum/decoder_model.onnx": without_cache(),
        "optimum/decoder_model_merged.onnx": merged(),
        "other/config.json": {"learning_rate": 1},
        "saved.json": LLAMA,
        "weights/config.json": LLAMA,
    }
    folder_with(tmp_path, files)
    assert list(with_folders_opened([tmp_path / "optimum"])) == [tmp_path / "optimum"]
    models = load_all([*with_folders_opened([tmp_path]), "zoo:lenet"], tokens(4))
    found = [(x.format, x.graph.step.most_tokens) for x in models[:-1]]
    assert found == [("onnx", None), ("onnx", 512), ("onnx", 30), (None, 512), (None, 512)]
    assert models[1].folder == tmp_path / "hub"


def test_a_decoder_with_shapes_is_one_plain_run():
    shapes = {"new": 2, "total": 5, "past_length": 3}
    graph = load_model(decoder(), input_options(shapes, None)).graph
    assert graph.step is None and "--prompt-tokens" in graph.assumptions[-1]
    with pytest.raises(ModelError, match=r"free dimensions.*--prompt-tokens"):
        load_model(decoder(), input_options({"new": 2}, None))
    with pytest.raises(ModelError, match="Leave out --shape for 'batch'"):
        load_model(decoder(), input_options({"batch": 2}, None, prompt_tokens=4))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_may_have_any_name_and_encoding(tmp_path, encoding):
    (path := tmp_path / "config (1).txt").write_text(json.dumps(LLAMA, indent=2), encoding)
    assert len(load_model(path).graph.step.caches) == 4


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (LLAMA | {"model_type": "gemma"}, "'gemma' is unknown.*Llama.*Export"),
        (LLAMA | {"model_type": "mixtral", "num_local_experts": 8}, "mixture of experts"),
        ({"model_type": "t5", "is_encoder_decoder": True}, "encoder-decoder"),
        (LLAMA | {"num_hidden_layers": 10**9}, "'num_hidden_layers' should be less"),
        (LLAMA | {"num_key_value_heads": 3}, "cannot share 3"),
        ({"model_type": "llama"}, "'hidden_size' is missing"),
        ("zoo:smollm2,size=7b", "Choose from: 135m, 360m"),
        ("zoo:lenet", "Leave out --prompt-tokens, or name a language model"),
        (without_cache(), "no key-value cache.*text-generation-with-past"),
        (decoder(length=1), "fixed at 1 token.*decoder_model_merged"),
        (decoder(more=", float[1, 7, 4] encoder_hidden_states"), "encoder-decoder"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_refusal_names_the_cause(model, message):
    with pytest.raises(ModelError, match=message):
        load_model(model, tokens(8))


def test_token_flags_need_a_decoder_among_several_models():
    with pytest.raises(UsageError, match="Leave out --prompt-tokens"):
        load_all(["zoo:lenet", "zoo:lenet"], tokens(8))


def test_a_prompt_must_fit_in_the_context():
    with pytest.raises(UsageError, match="raise --context-tokens"):
        tokens(9, 8)


def test_a_folder_with_several_exports_asks_for_one(tmp_path):
    folder_with(tmp_path, {"config.json": LLAMA, "onnx/model_q4.onnx": decoder()})
    assert load_model(tmp_path).original.name == "model_q4.onnx"
    folder_with(tmp_path, {"onnx/model_fp16.onnx": decoder()})
    with pytest.raises(ModelError, match="Name one of them: onnx/model_fp16"):
        load_model(tmp_path)
