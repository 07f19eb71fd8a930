"""10,000 numbered frames through three local workers, which are killed along the way.

Tensors cross in 8 bits.
"""

import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from random import Random

import numpy as np
import onnx
import onnx.parser

import latpred
from benchmarks.setting import report
from latpred.graph.structure import Array

FRAMES, KILL_EVERY = 10_000, 700
SHAPE = (1, 8, 32, 32)


def counting_model(path: Path) -> Path:
    """Its output is four times its input, so a frame shows which input it is from."""
    body = "a = Add(x, x)\nb = Abs(a)\nc = Add(b, a)\ny = Abs(c)"
    header = '<ir_version: 8, opset_import: ["": 17]>'
    text = f"{header} count (float{list(SHAPE)} x) => (float{list(SHAPE)} y) {{ {body} }}"
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def numbered(count: int) -> Iterator[Array]:
    return (np.full(SHAPE, number, np.float32) for number in range(count))


def children_of(parent: int) -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.append(int(stat.parent.name))
    return sorted(found)


def worker_of(pipeline: latpred.Pipeline, host: str) -> int:
    """The process that computes, below the one that watches it."""
    supervisor = pipeline.coordinator.pool.process_id(host)
    assert supervisor is not None
    return children_of(supervisor)[0]


def resident_mb(process: int) -> float:
    return (
        int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 1e6
    )


def three_hosts(path: Path, mbps: float = 1000, **pins: str) -> Path:
    hosts = "".join(
        f'[hosts.{x}]\ndevice = "local"\n' + f'pin = ["{pins.get(x)}"]\n' * (x in pins)
        for x in ("one", "two", "three")
    )
    pairs = ("one", "two"), ("two", "three"), ("one", "three")
    links = "".join(f"[[links]]\nbetween = {list(pair)}\nmbps = {mbps}\n" for pair in pairs)
    path.write_text(f'source = "one"\n{hosts}{links}')
    return path


def main() -> None:
    random, wrong, rounded, memory_mb = Random(0), 0, 0, []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LATPRED_HOME"] = folder
        latpred.profile("local", budget="20s")
        model = counting_model(Path(folder, "count.onnx"))
        # The pins make every host needed, so each kill means a restart and a replay.
        cluster = three_hosts(Path(folder, "lab.toml"), 10, one="a", two="b", three="y")
        # 8 bits round this texture, by far less than the step from one frame to the next.
        texture = np.random.default_rng(0).random(SHAPE, np.float32)
        with latpred.Pipeline(model, cluster, encoding="int8") as pipeline:
            for number, outputs in enumerate(pipeline.map(x + texture for x in numbered(FRAMES))):
                error = abs(outputs["y"] / 4 - (texture + number)).max()
                wrong += error > 0.1
                rounded += error > 0
                if number % KILL_EVERY == KILL_EVERY - 1:
                    workers = [worker_of(pipeline, x) for x in ("one", "two", "three")]
                    memory_mb.append((resident_mb(os.getpid()), resident_mb(workers[0])))
                    # The first is spared until the end, to show a worker's memory.
                    os.kill(random.choice(workers[number < FRAMES - 1000 :]), signal.SIGKILL)
            kills = sum(event.kind == "lost" for event in pipeline.events)
    figure = f"{number + 1} outputs, {wrong} wrong, through {kills} kills"
    report("Frames", figure, "all, in order", (number + 1, wrong) == (FRAMES, 0))
    report("Encodings", f"8 bits show in {rounded} outputs", "all", rounded == FRAMES)
    for who, own in zip(("This process", "A worker"), zip(*memory_mb, strict=True), strict=True):
        figure = f"{own[1]:.0f} MB at frame {2 * KILL_EVERY}, at most {max(own[1:]):.0f} MB later"
        report(who, figure, "flat", max(own[1:]) < 1.1 * own[1])


if __name__ == "__main__":
    main()
