"""Language models' predicted times and memory, against a user's own loop.

It needs `transformers` and `onnxruntime-genai`, to download and export the models.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

import latpred
from benchmarks import decoder_loop
from benchmarks.setting import add_profile_flags, clean_setting, profile_local, report, run_latpred

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_KEYS = (
    *("hidden_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads"),
    *("intermediate_size", "vocab_size", "tie_word_embeddings"),
)
RANDOM = {
    "qwen2": (896, 5, 14, 2, 4864, 32000, True),
    "llama": (1536, 3, 12, 4, 4096, 16000, False),
    "mistral": (384, 16, 6, 6, 1024, 16000, False),
}
PRECISIONS = {"float32": "fp32", "int4": "int4"}
PAIRS = (16, 128), (128, 512), (1024, 2048)


def exports(folder: Path) -> Iterator[tuple[Path, Path, str]]:
    """Each model's config, and its export in each precision. They are kept for the next run."""
    for family in ("smollm2", *RANDOM):
        if not (saved := folder / family).exists():
            _save(family, saved)
        for precision, flag in PRECISIONS.items():
            if not (exported := folder / f"{family}-{precision}").exists():
                builder = sys.executable, "-m", "onnxruntime_genai.models.builder", "-e", "cpu"
                flags = "-i", saved, "-o", exported, "-p", flag, "-c", folder / "cache"
                subprocess.run([*builder, *flags], check=True, capture_output=True)
            yield saved / "config.json", exported, precision


def _save(family: str, folder: Path) -> None:
    transformers = import_module("transformers")
    if family in RANDOM:
        sizes = dict(zip(_KEYS, RANDOM[family], strict=True))
        config = transformers.AutoConfig.for_model(family, max_position_embeddings=4096, **sizes)
        model = transformers.AutoModelForCausalLM.from_config(config)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(SMOL)
    model.save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(SMOL).save_pretrained(folder)


def looped(model: Path, rounds: int, *pairs: tuple[int, int]) -> Any:
    command = [sys.executable, decoder_loop.__file__, str(model), str(rounds)]
    return json.loads(subprocess.check_output([*command, *(f"{a},{b}" for a, b in pairs)]))


def errors_of(config: Path, model: Path, precision: str) -> Iterator[tuple[str, float]]:
    timed = looped(model, 2, *PAIRS)
    for prompt, context in PAIRS:
        fresh = looped(model, 1, (prompt, context))
        key, counts = f"{prompt},{context}", {"prompt_tokens": prompt, "context_tokens": context}
        prompt_ms, token_ms = (timed[key][x] + fresh[key][x] for x in ("prompt", "token"))
        for statistic, of in (("best", min), ("mean", fmean)):
            found: Any = predicted(model, statistic, counts)
            first = found["time_to_first_token_ms"] / of(prompt_ms) - 1
            rate = found["tokens_per_s"] * of(token_ms) / 1000 - 1
            yield from (
                (f"First token, {statistic}", first),
                (f"Tokens a second, {statistic}", rate),
            )
        yield "Peak memory", found["peak_memory_bytes"] / fresh["peak_bytes"] - 1
        planned = predicted(config, "mean", {**counts, "precision": precision})
        for figure in ("time_to_first_token_ms", "tokens_per_s", "peak_memory_bytes"):
            yield "From the config", planned[figure] / found[figure] - 1


def predicted(model: Path, statistic: str, options: dict[str, Any]) -> dict[str, Any]:
    return latpred.predict(model, "local", statistic=statistic, **options).to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to keep the models, about 5 GB")
    add_profile_flags(parser)
    given = parser.parse_args()
    models, errors = list(exports(given.folder)), defaultdict(list)
    with clean_setting(()):
        profile_local(given)
        run_latpred("profile", "--device", "local", "--refresh")
        for config, model, precision in models:
            own = defaultdict(list)
            for what, error in errors_of(config, model, precision):
                errors[what].append(abs(error))
                own[what].append(f"{error:+.0%}")
            print(model.name, *(f"\n  {x}: {' '.join(own[x])}" for x in own), flush=True)
    for what, sizes in errors.items():
        target = {"Peak memory": 0.15, "From the config": 0.05}.get(what, 0.1)
        is_met = (max(sizes) if what == "From the config" else fmean(sizes)) <= target
        report(what, f"{fmean(sizes):.1%}, at worst {max(sizes):.1%}", f"{target:.0%}", is_met)


if __name__ == "__main__":
    main()
