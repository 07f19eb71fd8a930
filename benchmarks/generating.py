"""`generate` on two hosts: the same tokens, what crosses, the predicted rate, and memory limits."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime

import latpred
from benchmarks.setting import add_profile_flags, clean_setting, profile_local, report
from latpred.pipeline.text.chat import Chat

PROMPT = "Tell me a long story about a lighthouse keeper and the sea."
ROUNDS, SHARE_OF_PEAK = 3, 0.8


def unsplit_tokens(model: Path, prompt: Sequence[int], count: int, head_size: int) -> list[int]:
    """From a user's plain loop."""
    session = onnxruntime.InferenceSession(model)
    shapes = {x.name: x.shape for x in session.get_inputs()}
    pasts = [name for name in shapes if name.startswith("past")]
    cache = [np.zeros((1, shapes[name][1], 0, head_size), np.float32) for name in pasts]
    wanted = ["logits", *(name.replace("past_key_values", "present") for name in pasts)]
    tokens, done = list(prompt), 0
    for _ in range(count):
        feeds = {
            "input_ids": np.array([tokens[done:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(done, len(tokens))[None],
            "use_cache_branch": np.array([done > 0]),
            **dict(zip(pasts, cache, strict=True)),
        }
        logits, *cache = session.run(wanted, {name: feeds[name] for name in shapes})
        done = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def two_hosts(path: Path, peak_mb: float) -> Path:
    host = f'device = "local"\npeak_memory_mb = {peak_mb:.0f}\n'
    link = '[[links]]\nbetween = ["one", "two"]\nmbps = 100\nlatency_ms = 1\n'
    path.write_text(f'source = "one"\n[hosts.one]\n{host}[hosts.two]\n{host}{link}')
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the float32 SmolLM2 of benchmarks.decoders")
    parser.add_argument("--tokens", type=int, default=64)
    add_profile_flags(parser)
    given = parser.parse_args()
    folder, count = given.folder, given.tokens
    with clean_setting(()), tempfile.TemporaryDirectory() as scratch:
        profile_local(given)
        path = Path(scratch, "lab.toml")

        def generate(peak_mb: float, pin: dict[str, str] | None = None) -> latpred.Generation:
            cluster = two_hosts(path, peak_mb)
            return latpred.generate(
                folder, cluster, PROMPT, max_tokens=count, pin=pin, emulate_links=True
            )

        alone_mb = generate(100_000, {"*": "one"}).peak_memory_bytes["one"] / 1e6
        limit_mb = round(SHARE_OF_PEAK * alone_mb)
        runs = [generate(limit_mb) for _ in range(ROUNDS)]
    first, prompt = runs[0], Chat(folder, folder.name).encode(PROMPT)
    expected = unsplit_tokens(folder / "model.onnx", prompt, len(first.tokens), 64)
    same = sum(x.tokens == expected for x in runs)
    what = f"Runs with the unsplit model's {len(expected)} tokens"
    report(what, str(same), str(ROUNDS), same == ROUNDS)

    # Two tensors of 576 floats cross a cut. A step of one token warms the stages up.
    stages = [x.host for x in first.plan.stages if x.units]
    steps = len(first.tokens) + 1
    most = (len(stages) - 1) * (len(prompt) + steps - 1) * 2 * 576 * 4 + 8 * steps
    sent = sum(size for sizes in first.sent_bytes.values() for size in sizes.values())
    what = f"Bytes between the workers, on {' -> '.join(stages)}"
    report(what, f"{sent:,}", f"at most {most:,}, the activations and ids", 0 < sent <= most)

    errors = [(x.predicted_tokens_per_s or 0) / (x.tokens_per_s or 1) - 1 for x in runs]
    listed = ", ".join(
        f"{e:+.1%} at {x.tokens_per_s:.3g}" for e, x in zip(errors, runs, strict=True)
    )
    error = median(map(abs, errors))
    what = "Median error of tokens a second, over an emulated link"
    report(what, f"{error:.1%} ({listed})", "15%", error <= 0.15)
    for x in runs:
        predicted, measured = x.predicted_time_to_first_token_ms, x.time_to_first_token_ms
        print(f"First token: predicted {predicted:.0f} ms, measured {measured:.0f} ms")

    for host, predicted in first.predicted_peak_memory_bytes.items():
        peak_mb = max(x.peak_memory_bytes[host] for x in runs) / 1e6
        figure = f"{peak_mb:.0f} MB, predicted {predicted / 1e6:.0f}; alone {alone_mb:.0f}"
        report(f"Peak of the worker '{host}'", figure, f"{limit_mb} MB", peak_mb <= limit_mb)


if __name__ == "__main__":
    main()
