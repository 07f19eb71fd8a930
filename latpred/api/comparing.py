"""Comparing two versions of a model, which needs a profile and no device."""

from dataclasses import replace

from latpred.api.batches import step_options
from latpred.device.load_reading import read_live_load
from latpred.errors import UsageError
from latpred.files import FilePath, check_output_path, write_atomically
from latpred.formats.options import Shapes, Values
from latpred.loading.batches import load_all
from latpred.loading.models import ModelLike
from latpred.predictors.load import LoadLike
from latpred.profiles.comparison import ModelComparison, compare_models
from latpred.profiles.limits import GateLimits
from latpred.profiles.predictor import predictor_for
from latpred.profiles.ranking import means_all_devices
from latpred.profiles.target import TargetQuery
from latpred.report.comparison_markdown import markdown_of


def compare(
    old: ModelLike,
    new: ModelLike,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    method: str = "kernel",
    statistic: str | None = None,
    calibrated: bool = True,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    signature: str | None = None,
    precision: str | None = None,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    max_slowdown: str | float | None = None,
    max_latency: str | float | None = None,
    max_memory: str | float | None = None,
    markdown: FilePath | None = None,
) -> ModelComparison:
    """Predict two versions of a model, and find which changes make the difference.

    Layers are matched by structure, so they may have other names. A missed limit raises nothing:
    see the result's `within_limits` and `limits`.

    Args:
        old: The model before the change, as for `predict`.
        new: The model after it.
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        method: `kernel`, or one of the baselines `layer`, `lookup`, `flops-bytes` and `flops`.
        statistic: Which of `best`, `mean` and `p90` is compared. The default is `best`, or under
            load `mean`.
        calibrated: Whether to apply the profile's calibration, if it has one.
        load: Other work on the device: `live`, a number such as 0.5, or figures by name.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of TFLite files. The default is `serving_default`, or the first.
        precision: What if both were `int8` or `float32`, or language models `int4`?
        prompt_tokens: The length of a language model's prompt. The default is 128.
        context_tokens: The context at which it adds a token. The default is one after the prompt.
        max_slowdown: How much slower the new model may be, as `"10%"` or 0.1.
        max_latency: The new model's longest latency, as `"100ms"` or a number of ms.
        max_memory: Its largest peak memory, as `"1gb"` or a number of bytes.
        markdown: A `.md` file, for a summary to post on a pull request.
    """
    query = TargetQuery.parse(device, runtime, provider, threads, False)
    if means_all_devices(query):
        raise UsageError("Models are compared on one device. Name one from `latpred devices`.")
    limits = GateLimits.parse(max_latency, max_memory, max_slowdown)
    path = None if markdown is None else check_output_path(markdown, ".md")
    predictor = predictor_for(
        query, method, statistic, calibrated, load, read_live_load, precision=precision
    )
    options = step_options(
        query, None, shapes, values, signature, prompt_tokens, context_tokens, precision
    )
    first, second = load_all([old, new], replace(options, needs_weights=False))
    result = compare_models((first, second), (predictor(first), predictor(second)), limits)
    if path is not None:
        write_atomically(path, markdown_of(result).encode())
    return result
