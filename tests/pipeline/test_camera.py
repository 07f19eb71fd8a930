"""From images to streamed results, through real workers."""

import json
import subprocess
import threading

import numpy as np
import onnx
import pytest
from PIL import Image

import latpred
from latpred.errors import RunError, UsageError
from latpred.graph.structure import Tensor
from latpred.pipeline import benchmark, running_pipeline
from latpred.pipeline.frames.images import ImageInput
from latpred.pipeline.frames.json_lines import JsonLines, TopClasses, read_labels
from tests.command import command_line

COLOURS = ["red", "lime", "blue"]


@pytest.fixture
def job(tmp_path, frozen_profile):
    """A model that scores each colour, on a server behind a slow link; and a folder of images."""
    text = """<ir_version: 8, opset_import: ["": 17]>
    colours (float[1,3,64,64] x) => (float[1,3] y) { a = GlobalAveragePool(x)\n y = Flatten(a) }"""
    onnx.save(onnx.parser.parse_model(text), model := tmp_path / "colours.onnx")
    (cluster := tmp_path / "lab.toml").write_text("""source = "camera"
    hosts.camera.device = "local"
    hosts.server = { device = "local", pin = "*" }
    links = [{ between = ["camera", "server"], mbps = 20 }]""")
    (photos := tmp_path / "photos").mkdir()
    for number, colour in enumerate(COLOURS):
        Image.new("RGB", (90, 70), colour).save(photos / f"{2 * number}.png")
    (photos / "1.png").write_text("damaged")
    return model, cluster, photos


def test_an_endless_command_streams_labels_until_its_reader_leaves(job, tmp_path):
    model, cluster, photos = job
    (labels := tmp_path / "labels.txt").write_text("\n".join(COLOURS))
    flags = "--inputs", photos, "--skip-damaged", "--labels", labels, "--top", 1, "--endless"
    command = command_line("run", model, "--cluster", cluster, *flags)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        lines = [json.loads(process.stdout.readline()) for _ in range(7)]
        process.stdout.close()
        log = process.stderr.read().decode()
    assert [(x["frame"], x["source"][-5:], x["top"][0]["label"]) for x in lines] == [
        (x, f"{2 * (x % 3)}.png", COLOURS[x % 3]) for x in range(7)
    ]
    assert process.returncode == 0
    assert "pixels from 0 to 1" in log and "1.png cannot be read" in log
    assert "error" not in log and "pipe" not in log


def test_an_endless_run_stops_if_no_input_was_ever_good(job):
    model, cluster, photos = job
    settings = {"endless": True, "skip_damaged": True, "check_speed": False}
    with pytest.raises(RunError, match="no frame that can be read, so all were skipped"):
        latpred.run(model, cluster, inputs=photos / "1.png", **settings)


def test_an_endless_run_outlasts_a_file_that_is_being_rewritten(job, monkeypatch):
    model, cluster, photos = job
    path, stop, read = photos / "0.png", threading.Event(), ImageInput.read
    turns = iter([path, photos / "1.png", photos / "1.png", path])

    def read_next(self, _):
        if (now := next(turns, None)) is None:
            stop.set()
        return read(self, now or photos / "1.png")

    monkeypatch.setattr(ImageInput, "read", read_next)
    monkeypatch.setattr(benchmark, "_REREAD_S", 0.01)
    settings = {"endless": True, "skip_damaged": True, "check_speed": False}
    assert latpred.run(model, cluster, inputs=path, stop=stop, **settings).frames == 2


def test_an_emulated_run_sends_jpegs_and_says_what_it_is(job, tmp_path):
    model, cluster, _ = job
    arguments = {"input_encoding": "jpeg", "emulate_links": True, "normalize": "imagenet"}
    arguments |= {"out": tmp_path / "out.jsonl", "check_speed": False}
    report = latpred.run(model, cluster, frames=3, **arguments)
    assert (report.to_dict()["emulated"], report.plan.encodings) == (True, {"x": "jpeg"})
    assert "emulation" in report.warnings[0] and "frames are random" in report.warnings[1]
    lines = [json.loads(x) for x in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [np.shape(x["outputs"]["y"]) for x in lines] == [(1, 3)] * 3


def test_a_pipeline_takes_paths_images_and_arrays_with_their_normalising(job):
    model, cluster, photos = job
    events = []
    settings = {"normalize": "-1..1", "input_encoding": "uint8", "skip_damaged": True}
    with latpred.Pipeline(model, cluster, on_event=events.append, **settings) as pipeline:
        assert pipeline.coordinator.deployment.encodings["x"]["mean"] == (0.5,) * 3
        mixed = [Image.new("L", (5, 5), 255), np.zeros((1, 3, 64, 64), "f"), str(photos / "4.png")]
        found = [x["y"][0].round(1).tolist() for x in pipeline.map(mixed)]
        assert found == [[1, 1, 1], [0, 0, 0], [-1, -1, 1]]
        named = [(source[-5:], x["y"].argmax()) for source, x in pipeline.map_with_sources(photos)]
    assert named == [("0.png", 0), ("2.png", 1), ("4.png", 2)]
    assert [(x.kind, "1.png" in x.text) for x in events] == [("skipped", True)]


def test_a_pipeline_warns_once_that_it_assumed_the_normalising(job):
    model, cluster, photos = job
    with latpred.Pipeline(model, cluster, skip_damaged=True) as pipeline:
        with pytest.warns(UserWarning, match="No normalising was stated") as said:
            assert len([*pipeline(photos), *pipeline(photos)]) == 6
        assert len(said) == 1 and "2 frames were skipped in all." in pipeline.warnings


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"inputs": "lab.toml"}, "cannot be read as a video"),
        ({"inputs": "gone.jpg"}, "Cannot open gone.jpg"),
        ({"inputs": np.ones(3)}, "as a path"),
        ({"inputs": "photos", "resize": 32}, "too small"),
        ({"endless": True, "out": "out.npz"}, "need JSON lines"),
        ({"endless": True, "frames": 5}, "no last frame"),
        ({"labels": "gone.txt"}, "Cannot read the labels"),
    ],
)
def test_mistakes_are_found_before_workers_start(job, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(running_pipeline, "Coordinator", lambda *_: pytest.fail("They started."))
    with pytest.raises(UsageError, match=message):
        latpred.run(*job[:2], **arguments)


def test_a_line_is_strict_json_and_is_there_at_once(tmp_path):
    lines = JsonLines(path := tmp_path / "out.jsonl", [], None, False)
    outputs = {
        "y": np.array([[0.1, np.nan, -np.inf]], np.float32),
        "one": np.array(2.5, np.float16),
        "words": np.array([b"a\n", "é"], object),
        "maps": [{1: float("nan")}],
    }
    lines.add("a.jpg", outputs)
    found = json.loads(path.read_text(), parse_constant=pytest.fail)
    lines.close()
    plain = {"y": [[0.1, None, None]], "one": 2.5, "words": ["a\n", "é"], "maps": [{"1": None}]}
    assert found == {"frame": 0, "source": "a.jpg", "outputs": plain}


def test_top_classes_have_probabilities_and_one_label_each(tmp_path):
    (path := tmp_path / "labels.txt").write_bytes("cat\r\ncafé\r\ndog\r\n\r\n".encode("utf-16"))
    top = TopClasses(2, read_labels(path))
    for scores in ([0.1, 0.7, 0.2], np.log([1, 7, 2])):
        found = [(x["label"], x["probability"]) for x in top.of(np.array([scores]))]
        assert found == [("café", pytest.approx(0.7)), ("dog", pytest.approx(0.2))]
    assert top.output_among([Tensor("features", (1, 9)), Tensor("y", (1, 3))]) == "y"
    with pytest.raises(UsageError, match="3 lines, but 'y' has 4 classes"):
        top.output_among([Tensor("y", (1, 4))])
    with pytest.raises(UsageError, match="one score for each class"):
        top.output_among([Tensor("boxes", (1, 5, 4))])
