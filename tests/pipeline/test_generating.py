"""Tiny language models on real worker processes, against a plain loop."""

import json
import sys

import pytest

import latpred
from benchmarks.faults import counting_model
from benchmarks.generating import unsplit_tokens
from latpred.errors import ClusterError, DeviceError, ModelError, UsageError
from latpred.formats.onnx import decoder_slicing
from latpred.pipeline import running_pipeline
from latpred.pipeline.workers import speed_check
from tests.command import latpred_process
from tests.pipeline.tiny_decoders import HEADS, MOST_TOKENS, TEMPLATE, WIDTH, tiny_decoder

PROMPT = "Hello"
SPLIT = {"embedding": "one", "block 0": "one", "block 1": "two", "block 2": "two", "head": "two"}


@pytest.fixture(autouse=True)
def _no_speed_check(frozen_profile, monkeypatch):
    """It takes two seconds, and the command's test has it."""
    monkeypatch.setattr(speed_check.SpeedCheck, "_ratios", lambda self, pool: {})


def two_hosts(folder, worker=None, one="", two=""):
    key, two = ('key_file = "lab.key"\n', f'worker = "{worker}"\n{two}') if worker else ("", two)
    hosts = f'[hosts.one]\ndevice = "local"\n{one}\n[hosts.two]\ndevice = "local"\n{two}\n'
    link = '[[links]]\nbetween = ["one", "two"]\nmbps = 1000\n'
    (folder / "lab.toml").write_text(f'{key}source = "one"\n{hosts}{link}')
    return folder / "lab.toml"


def plain(model, count, prompt=b"Hello"):
    return unsplit_tokens(model, prompt, count, WIDTH // HEADS)


def split_plan(model, cluster):
    """Without pins, so that one host may take over."""
    return latpred.partition(model, cluster, prompt_tokens=5, pin=SPLIT).to_dict() | {
        "constraints": {}
    }


@pytest.mark.parametrize("form", ["builder", "optimum"])
def test_two_hosts_write_the_unsplit_tokens_and_only_activations_cross(form, tmp_path, monkeypatch):
    monkeypatch.setattr(decoder_slicing, "_PIECE_BYTES", 3000)  # so that each weight has many
    model, pieces = tiny_decoder(tmp_path / form, form), []
    result = latpred.generate(
        model, two_hosts(tmp_path), PROMPT, max_tokens=20, pin=SPLIT, on_text=pieces.append
    )
    assert result.tokens == plain(model, 20) and len(set(result.tokens)) > 8
    text = bytes(x for x in result.tokens if x < 256).decode(errors="replace")
    assert result.text == "".join(pieces) == text and len(pieces) > 1
    rows, steps = 1 + len(PROMPT) + 19, 1 + 20  # one of each warms up
    assert result.sent_bytes == {"one": {"two": rows * WIDTH * 4}, "two": {"one": steps * 8}}
    assert result.plan.context_tokens == len(PROMPT) + 19 and not result.is_finished


def test_the_command_uses_the_template_stops_at_the_end_and_streams(tmp_path):
    model = tiny_decoder(tmp_path / "chat", chat_template=TEMPLATE)
    expected = plain(model, 40, [256, *b"user: Hello"])
    end = next(x for x in expected[12:] if x not in expected[:12])
    (model.parent / "generation_config.json").write_text(json.dumps({"eos_token_id": [300, end]}))
    cluster = two_hosts(tmp_path, one="memory_mb = 5")
    done = latpred_process("generate", model, "--cluster", cluster, "--prompt", PROMPT)
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("'one' needs a peak") == 1
    assert f"{expected.index(end) + 1} token(s) after a prompt of 12" in done.stdout
    assert "Tokens a second" in done.stdout and "reference networks: one ×" in done.stdout
    assert "cut short" not in done.stdout


def test_a_killed_worker_costs_no_token(tmp_path, start_worker):
    model, (process, address) = tiny_decoder(tmp_path / "model"), start_worker()
    cluster, pieces = two_hosts(tmp_path, address), []

    def kill_soon(piece):
        pieces.append(piece)
        if len(pieces) == 12:
            process.kill()

    plan = split_plan(model, cluster)
    result = latpred.generate(model, cluster, PROMPT, max_tokens=60, plan=plan, on_text=kill_soon)
    assert result.tokens == plain(model, 60) and "".join(pieces) == result.text
    assert [x.kind for x in result.events if x.kind != "away"] == ["lost", "switched"]
    assert {x.host for x in result.plan.stages} == {"one"}
    assert json.dumps(result.to_dict(), allow_nan=False)


def test_a_merged_model_runs_on_one_host(tmp_path):
    model, cluster = tiny_decoder(tmp_path / "model", "merged"), two_hosts(tmp_path)
    result = latpred.generate(model, cluster, PROMPT, max_tokens=6, pin={"*": "two"})
    assert result.tokens == plain(model, 6)


def test_what_would_split_a_merged_model_is_told_how_to_export_it(tmp_path):
    model, small = tiny_decoder(tmp_path / "model", "merged"), "memory_mb = 0.2"
    with pytest.raises(ClusterError, match=r"'embedding'.*cannot be split.*--no-post-process"):
        latpred.generate(model, two_hosts(tmp_path), PROMPT, pin=SPLIT)
    with pytest.raises(ClusterError, match=r"or higher limits\. .*--no-post-process"):
        latpred.generate(model, two_hosts(tmp_path, one=small, two=small), PROMPT)


def test_a_full_host_is_named_before_any_worker_starts(tmp_path, monkeypatch):
    def start(*_):
        raise InterruptedError

    monkeypatch.setattr(running_pipeline, "Coordinator", start)
    model, events = tiny_decoder(tmp_path / "model"), []
    cluster = two_hosts(tmp_path, one="memory_mb = 5")
    with pytest.raises(InterruptedError):
        latpred.generate(model, cluster, PROMPT, pin={"*": "one"}, on_event=events.append)
    assert [(x.kind, "'one' needs a peak" in x.text) for x in events] == [("warning", True)]


def test_another_models_tokenizer_is_named(tmp_path):
    model = tiny_decoder(tmp_path / "model")
    described = json.loads((path := model.parent / "tokenizer.json").read_text())
    described["model"]["vocab"]["o"] = 5000
    path.write_text(json.dumps(described))
    with pytest.raises(ModelError, match="token 5,000, but the model has only 258"):
        latpred.generate(model, two_hosts(tmp_path), PROMPT, pin={"*": "one"})


def test_an_older_worker_is_named(tmp_path, start_worker):
    older = (
        "import latpred.agent.protocol.pipeline as x; x.FEATURES = ('bundles',);"
        "from latpred.cli.main import main; main()"
    )
    _, address = start_worker([sys.executable, "-c", older, "worker"])
    model = tiny_decoder(tmp_path / "model")
    with pytest.raises(DeviceError, match=r"'two' failed: its worker is too old .* worker --save"):
        latpred.generate(model, two_hosts(tmp_path, address), PROMPT, pin=SPLIT)


def test_what_cannot_be_generated_is_refused_with_the_way_out(tmp_path):
    model, cluster = tiny_decoder(tmp_path / "model"), two_hosts(tmp_path)

    def refusal(kind, model=model, prompt=PROMPT, **keywords):
        with pytest.raises(kind) as raised:
            latpred.generate(model, cluster, prompt, **keywords)
        return str(raised.value)

    assert "Give --max-tokens 91 or less" in refusal(ModelError, max_tokens=92)
    assert "Shorten the prompt" in refusal(ModelError, prompt="a" * MOST_TOKENS)
    assert "no tokens" in refusal(UsageError, prompt="")
    assert "--max-tokens" in refusal(UsageError, max_tokens=0)
    assert "`latpred run`" in refusal(ModelError, counting_model(tmp_path / "count.onnx"))
    assert "only if it has its config.json" in refusal(ModelError, tmp_path)
    assert "has no weights" in refusal(ModelError, "zoo:smollm2")
    plan = split_plan(model, cluster)
    two_hosts(tmp_path, one="memory_mb = 0.01", two="memory_mb = 0.01")
    assert "a shorter --max-tokens or prompt" in refusal(ClusterError)
    assert "Leave out --plan" in refusal(ClusterError, plan=plan)
    two_hosts(tmp_path)
    assert "its own constraints" in refusal(UsageError, plan=plan, keep_input=True)
    assert "another model" in refusal(ClusterError, plan=plan | {"model_sha256": "0"})
    (model.parent / "model.onnx.data").unlink()
    assert "put that file beside the model" in refusal(ModelError)
    (model.parent / "tokenizer.json").unlink()
    assert "Copy tokenizer.json" in refusal(ModelError)
