"""Predicted against measured training steps, on networks that the profiler never sees."""

import argparse
import os
from statistics import fmean

import latpred
from benchmarks.setting import clean_setting, report, run_latpred

FILES = (
    *("resnet18", "mobilenetv2_100", "mobilenetv3_large_100", "efficientnet_b0", "regnety_004"),
    *("convnext_atto", "deit_tiny_patch16_224"),
)
ZOO = ("zoo:lenet", "zoo:squeezenet", "zoo:vgg16,resolution=32,classes=10")
BATCHES = (4, 8, 16)
_SMALL_IMAGES_FACTOR = {"zoo:lenet": 16, ZOO[2]: 4}  # they are trained in larger batches


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--budget", default="10m")
    parser.add_argument("--home", help="where the profile is kept; one that is there is used")
    given = parser.parse_args()
    with clean_setting(FILES) as files:
        os.environ["LATPRED_HOME"] = given.home or os.environ["LATPRED_HOME"]
        if not any(x.runtime == "torch" for x in latpred.devices()):
            (made,) = run_latpred(
                "profile", "--device", "local", "--training", "--budget", given.budget
            )
            print(f"{made['cpu']}: held-out error {made['accuracy']['kernel']['mape']:.1f}%")
        errors: dict[str, list[float]] = {"kernel": [], "flops": []}
        inside, warnings = 0, set[str]()
        groups = [([*map(str, files), ZOO[1]], 1)]
        groups += [([name], factor) for name, factor in _SMALL_IMAGES_FACTOR.items()]
        for models, batch in ((x, batch * factor) for x, factor in groups for batch in BATCHES):
            found = latpred.evaluate(
                models, "local", training=True, batch=batch, duration=3 * len(models) + 2
            )
            warnings.update(text for text in found.warnings if "fixed loop" in text)
            for row in found.models:
                flops = latpred.predict(
                    row.model, "local", training=True, batch=batch, method="flops"
                )
                errors["kernel"].append(row.error_percent)
                errors["flops"].append(100 * (flops.latency_ms / row.measured_ms - 1))
                inside += row.interval_ms[0] <= row.measured_ms <= row.interval_ms[1]
                cells = "".join(f"{own[-1]:+9.1f}%" for own in errors.values())
                print(
                    f"{row.model.rpartition('/')[2]:36}{batch:4}{row.measured_ms:9.1f} ms{cells}",
                    flush=True,
                )
    print(*warnings, f"The 90% interval holds {inside} of {len(errors['kernel'])}.", sep="\n")
    kernel, line = (fmean(map(abs, own)) for own in errors.values())
    report("Mean error", f"{kernel:.1f}%; a FLOPs line {line:.1f}%", "at most 10%", kernel <= 10)


if __name__ == "__main__":
    main()
