"""Plans for language models: caches stay, only activations cross, and the memory limits hold."""

import json
from functools import partial

import numpy as np
import onnx
import pytest

import latpred
from latpred.api.arguments import constraints_of
from latpred.errors import ClusterError, UsageError
from latpred.formats.options import InputOptions
from latpred.loading.models import Model
from latpred.placement.building import build_problem
from latpred.placement.conversation_memory import peaks_of
from latpred.placement.cost import cost_of
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.plan_file import read_plan
from latpred.placement.io.problem_file import problem_from_data, problem_to_data
from latpred.placement.planner import Goal, make_plan
from latpred.placement.restrictions import Constraints
from latpred.report import plan_text
from latpred.report.plan_page import save_plan_page
from latpred.zoo.decoders import DecoderBlock, DecoderConfig, decoder_graph
from tests.command import json_from
from tests.placement.brute_force import placements

WIDTH, BLOCKS, PROMPT, CONTEXT = 512, 5, 64, 1000
BLOCK_CACHE = 2 * 2 * 64 * CONTEXT * 4


def decoder(blocks=BLOCKS, **block):
    config = DecoderConfig(WIDTH, 8000, (DecoderBlock(8, 2, 64, 1024, **block),) * blocks, 2048)
    steps = partial(decoder_graph, "tiny", config)
    options = InputOptions(prompt_tokens=PROMPT, context_tokens=CONTEXT)
    return Model("tiny", steps(PROMPT, 0), options=options, steps=steps)


@pytest.fixture
def cluster(tmp_path):
    def written(a="gflops = 1", b="gflops = 1", mbps=8):
        path = tmp_path / "lab.toml"
        path.write_text(
            f'source = "a"\n[hosts.a]\n{a}\n[hosts.b]\n{b}\n'
            f'[[links]]\nbetween = ["a", "b"]\nmbps = {mbps}\nlatency_ms = 3\n'
        )
        return path

    return written


@pytest.fixture
def config(tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "vocab_size": 300, "max_position_embeddings": 512}
    path = tmp_path / "config.json"
    path.write_text(json.dumps({"model_type": "llama", **sizes}))
    return path


def planned(path, model=None, **goal):
    return make_plan(build_problem(model or decoder(), read_cluster(path)), Goal(**goal))


@pytest.mark.parametrize("block", [{}, {"precision": "int4"}, {"normalises_heads": True}])
def test_units_are_whole_blocks(cluster, block):
    units = planned(cluster(), decoder(**block)).units
    assert list(units) == ["embedding", *(f"block {x}" for x in range(BLOCKS)), "head"]
    assert {name.split("/")[2] for name in units["block 2"]} == {"layers.2"}


def optimum_like():
    """Attention is spelled out, its caches are joined, and all blocks read one derived mask."""
    pasts = [f"past_key_values.{i}.{x}" for i in range(2) for x in ("key", "value")]
    presents = [x.replace("past_key_values", "present") for x in pasts]
    body = "x0 = Gather(table, input_ids) mask = Cast<to=1>(attention_mask)"
    for i in range(2):
        for x in ("key", "value"):
            body += f""" {x}{i} = MatMul(x{i}, w) {x}s{i} = Unsqueeze({x}{i}, one)
                "present.{i}.{x}" = Concat<axis=2>("past_key_values.{i}.{x}", {x}s{i})"""
        body += f""" t{i} = Transpose<perm=[0,1,3,2]>("present.{i}.key") s{i} = MatMul(x{i}, t{i})
            m{i} = Mul(s{i}, mask) a{i} = MatMul(m{i}, "present.{i}.value")
            q{i} = Squeeze(a{i}, one) o{i} = MatMul(q{i}, w) x{i + 1} = Add(x{i}, o{i})"""
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        g (int64[1,new] input_ids, int64[1,all] attention_mask,
            {", ".join(f'float[1,1,past,16] "{x}"' for x in pasts)})
        => (float[1,new,16] logits, {", ".join(f'float[1,1,all,16] "{x}"' for x in presents)})
        <int64[1] one = {{1}}> {{ {body} logits = MatMul(x2, w) }}"""
    )
    for name in ("table", "w"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(16, dtype="f"), name))
    return model


def test_neither_a_joined_cache_nor_the_mask_crosses_any_cut(cluster):
    plan = latpred.partition(optimum_like(), cluster(), prompt_tokens=4, context_tokens=50)
    assert [cut.sent_bytes for cut in plan.candidates] == [8 + 8, *[16 * 4 + 8] * 3, 0]
    assert plan.kv_cache_bytes == 4 * 50 * 16 * 4


def test_a_model_too_large_for_either_host_is_split_and_only_activations_cross(cluster):
    limited = "gflops = 1\nmemory_mb = 48"
    plan = planned(cluster(limited, limited))
    first, second, back = plan.stages
    assert plan.optimal and plan.gain is None
    assert (second.received_bytes, back.received_bytes) == (2 * WIDTH * 4, 8)
    assert plan.kv_cache_bytes == BLOCKS * BLOCK_CACHE
    for stage in (first, second):
        assert stage.kv_cache_bytes == (len(stage.units) - 1) * BLOCK_CACHE
        assert 8000 * WIDTH * 4 < stage.weight_bytes <= 48e6 - stage.kv_cache_bytes
    alone = planned(cluster())
    assert plan.latency_ms - alone.latency_ms == pytest.approx(6 + (2 * WIDTH * 4 + 8) / 1000)
    waited_ms = plan.time_to_first_token_ms - alone.time_to_first_token_ms
    assert waited_ms == pytest.approx(6 + (PROMPT * 2 * WIDTH * 4 + 8) / 1000)


def test_no_rate_is_one_that_a_conversation_cannot_reach(cluster, tmp_path):
    limited = "gflops = 1\nmemory_mb = 48"
    plan = planned(cluster(limited, limited))
    data = plan.to_dict()
    assert data["throughput_per_s"] == data["tokens_per_s"] == 1000 / plan.latency_ms
    assert all(cut["period_ms"] == cut["latency_ms"] for cut in data["candidates"])
    assert plan_text.headline(plan).startswith("Best: after block ")
    save_plan_page(plan, page := tmp_path / "plan.html")
    text = page.read_text().split("<body>")[1].split("<img")[0]
    assert "tokens a second" in text and "KV cache" in text and "frame" not in text


def test_the_cache_counts_towards_memory_mb(cluster):
    (whole,) = planned(cluster()).stages
    tight = f"gflops = 1\nmemory_mb = {(whole.weight_bytes + whole.kv_cache_bytes - 1) / 1e6}"
    assert "b" in planned(cluster(tight)).placement.values()


def test_memory_mb_is_told_from_a_limit_on_the_peak(memory_profile, cluster):
    local = 'device = "local"\nmemory_mb = 48'
    warned = [x for x in planned(cluster(local, local)).warnings if "memory_mb of 48" in x]
    assert len(warned) == 2 and "give it peak_memory_mb" in warned[0]
    both = 'device = "local"\nmemory_mb = 150\npeak_memory_mb = 4000'
    warnings = planned(cluster(both, both), decoder(30, precision="int4")).warnings
    assert not any("memory_mb" in x or "peak memory" in x for x in warnings)


def test_a_profile_without_memory_can_have_a_limit_on_the_peak(frozen_profile, cluster):
    model, local = decoder(12), 'device = "local"'
    (whole,) = planned(cluster(local, local), model).stages
    host = f"{local}\npeak_memory_mb = {(limit := whole.peak_memory_bytes - 1) / 1e6}"
    plan = planned(cluster(host, host), model)
    assert plan.cuts and max(stage.peak_memory_bytes or 0 for stage in plan.stages) <= limit
    assert any("The peak memory is an estimate" in text for text in plan.warnings)


@pytest.mark.parametrize(
    "rule", [constraints_of({"*": "a"}, None, False), Constraints(keep_input=True)]
)
def test_a_constraint_that_leaves_no_room_is_named(cluster, rule):
    path = cluster("gflops = 1\nmemory_mb = 48")
    with pytest.raises(ClusterError, match="Try lifting a pin"):
        make_plan(build_problem(decoder(), read_cluster(path), rule), Goal())


def test_a_model_that_fits_nowhere_is_told_the_sizes_and_the_way_out(cluster):
    limited = "gflops = 1\nmemory_mb = 30"
    with pytest.raises(ClusterError, match=r"5\.12 MB of KV cache.* of 30.*4-bit.*--context-tok"):
        planned(cluster(limited, limited))


def test_limits_on_the_peak_rule_out_just_what_passes_them(memory_profile, cluster):
    """Against every placement, with the peaks as the plan states them."""
    local, model = 'device = "local"', decoder(4)
    free = build_problem(model, read_cluster(cluster(local, local)))
    options = [
        (cost_of(free.problem, x).latency_ms, peaks_of(free.problem, x, free.conversation.memories))
        for x in placements(free.problem)
    ]
    peaks = sorted({max(own.values()) for _, own in options})
    for limit in (peaks[0] + 1, peaks[len(peaks) // 2] + 1, peaks[-1] + 1, peaks[0] - 1):
        host = f"{local}\npeak_memory_mb = {limit / 1e6}"
        built = build_problem(model, read_cluster(cluster(host, host)))
        if not (fitting := [ms for ms, own in options if max(own.values()) <= limit]):
            with pytest.raises(ClusterError, match="alone would need"):
                make_plan(built, Goal())
            continue
        plan = make_plan(built, Goal(solver="exact"))
        assert plan.optimal and plan.latency_ms == pytest.approx(min(fitting))
        assert max(stage.peak_memory_bytes or 0 for stage in plan.stages) <= limit
        assert (
            problem_from_data(problem_to_data(built.problem)).end_rooms == built.problem.end_rooms
        )


def test_like_hosts_keep_away_from_their_limits(memory_profile, cluster):
    model, local = decoder(12), 'device = "local"'
    (whole,) = planned(cluster(local, local), model).stages
    host = f"{local}\npeak_memory_mb = {(limit := 0.98 * whole.peak_memory_bytes) / 1e6}"
    plan = planned(cluster(host, host, 1000), model)
    assert plan.cuts == 1
    assert max(stage.peak_memory_bytes or 0 for stage in plan.stages) <= 0.85 * limit


def test_the_commands_take_token_counts_and_a_saved_plan_keeps_them(config, cluster, tmp_path):
    flags = "--prompt-tokens", "8", "--context-tokens", "100", "--precision", "int4"
    data = json_from("partition", config, "--cluster", cluster(), *flags)
    assert data["kv_cache_bytes"] == 2 * 2 * 64 * 100 * 4 and data["format"] == 2
    (path := tmp_path / "plan.json").write_text(json.dumps(data))
    saved = read_plan(path)
    assert (saved.prompt_tokens, saved.context_tokens, saved.precision) == (8, 100, "int4")
    with pytest.raises(UsageError, match="latpred generate"):
        latpred.split(config, path, tmp_path / "stages")
    swept = latpred.sweep(config, cluster(), over=[8], prompt_tokens=8, context_tokens=100)
    assert ">Tokens a second" in plan_text.sweep_table(swept).headers


@pytest.mark.parametrize(
    "keywords",
    [{"objective": "throughput"}, {"frame_rate": 5}, {"upload_order": True}, {"encoding": "int8"}],
)
def test_what_is_only_for_frames_is_refused(config, cluster, keywords):
    with pytest.raises(UsageError, match=f"Leave out --{next(iter(keywords)).replace('_', '-')}"):
        latpred.partition(config, cluster(), **keywords)


def test_run_and_place_point_to_generate(config, cluster, tmp_path):
    (workload := tmp_path / "work.toml").write_text('[[models]]\nmodel = "config.json"\nrate = 1\n')
    for command in (partial(latpred.place, workload), partial(latpred.Pipeline, config)):
        with pytest.raises(UsageError, match="latpred generate"):
            command(cluster())
