"""A user's own loop over a language model, on one thread. It uses none of latpred's code.

Its arguments are a folder from onnxruntime-genai's builder, the rounds, and pairs such as 16,128 of
a prompt's and a context's length. It prints the milliseconds of each and the peak memory, as JSON.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

_STEPS = 8  # the last ones before the context is reached


def main() -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime as ort

    folder, rounds, *pairs = sys.argv[1:]
    shape = json.loads(Path(folder, "genai_config.json").read_text())["model"]["decoder"]
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = ort.InferenceSession(Path(folder, "model.onnx"), options)
    pasts = [x.name.replace("present", "past_key_values") for x in session.get_outputs()[1:]]

    def cache(tokens: int) -> list[Any]:
        size = 1, shape["num_key_value_heads"], tokens, shape["head_size"]
        return [np.full(size, 0.1, np.float32)] * len(pasts)

    def step(tokens: Any, held: list[Any], times_ms: list[float]) -> tuple[Any, list[Any]]:
        mask = np.ones((1, held[0].shape[2] + tokens.size), np.int64)
        feeds = {"input_ids": tokens, "attention_mask": mask, **dict(zip(pasts, held, strict=True))}
        start = time.perf_counter()
        logits, *presents = session.run(None, feeds)
        times_ms.append(1000 * (time.perf_counter() - start))
        return logits[:, -1:].argmax(axis=-1), presents

    found: dict[str, Any] = {pair: {"prompt": [], "token": []} for pair in pairs}
    for pair in pairs * int(rounds):
        prompt, context = map(int, pair.split(","))
        token, held = step(np.arange(prompt)[None] % 997, cache(0), found[pair]["prompt"])
        if prompt < context - _STEPS:  # skip the tokens between
            held.clear()
            token, held = step(token, cache(context - _STEPS - 1), [])
        while held[0].shape[2] < context:
            token, held = step(token, held, found[pair]["token"])
        held.clear()
    peak_kb = Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
    print(json.dumps({**found, "peak_bytes": int(peak_kb) * 1024}))


if __name__ == "__main__":
    main()
