"""Predicting, which needs a profile and no device."""

import os
from collections.abc import Iterable, Iterator
from typing import Any, Literal, TypeAlias, overload

from latpred.api.batches import step_options
from latpred.device.load_reading import read_live_load
from latpred.errors import LatpredError
from latpred.formats.options import Shapes, Values
from latpred.loading.batches import OnError, several, stream
from latpred.loading.folders import is_folder, with_folders_opened
from latpred.loading.models import ModelLike, load_model
from latpred.predictors.load import LoadLike
from latpred.profiles.prediction import Prediction
from latpred.profiles.predictor import predictor_for
from latpred.profiles.target import TargetQuery

Models: TypeAlias = Iterable[ModelLike] | os.PathLike[str]


def predict(
    model: ModelLike,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    training: bool = False,
    batch: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    statistic: str | None = None,
    signature: str | None = None,
) -> Prediction:
    """Predict how long one inference of a model takes on a profiled device.

    Where `runtime`, `provider` and `threads` leave a choice, it takes a measured profile, then
    the model file's own runtime, then the fewest threads.

    Args:
        model: A model file's path, a zoo name, an ONNX model, a built graph or a PyTorch module.
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        training: One training step in PyTorch instead of one inference.
        batch: The number of samples in that training step. The default is 64.
        method: `kernel`, or one of the baselines `layer`, `lookup`, `flops-bytes` and `flops`.
        statistic: Which of `best`, `mean` and `p90` is `latency_ms`. The default is `best`, or
            under load `mean`.
        calibrated: Whether to apply the profile's calibration, if it has one.
        load: Other work on the device: `live`, a number such as 0.5, or figures by name.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
    """
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    predictor = predictor_for(query, method, statistic, calibrated, load, read_live_load)
    return predictor(load_model(model, step_options(query, batch, shapes, values, signature)))


@overload
def predict_many(
    models: Models, device: str, *, on_error: Literal["raise"] = ..., **options: Any
) -> list[Prediction]: ...
@overload
def predict_many(
    models: Models, device: str, *, on_error: Literal["return"], **options: Any
) -> list[Prediction | LatpredError]: ...
def predict_many(
    models: Models, device: str, *, on_error: OnError = "raise", **options: Any
) -> list[Prediction] | list[Prediction | LatpredError]:
    """All that `predict_each` yields, as a list.

    Args:
        models: The models, each as for `predict`, or a folder of model files.
        device: The device's name. `local` is this machine.
        on_error: `raise`, or `return` to give a bad model's error in place of its prediction.
        **options: The keywords of `predict_each`.
    """
    return list(predict_each(models, device, on_error=on_error, **options))


def predict_each(
    models: Models,
    device: str,
    *,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    training: bool = False,
    batch: int | None = None,
    method: str = "kernel",
    calibrated: bool = True,
    load: LoadLike = None,
    shapes: Shapes = None,
    values: Values = None,
    on_error: OnError = "raise",
    jobs: int = 1,
    statistic: str | None = None,
    signature: str | None = None,
) -> Iterator[Any]:
    """Predict each model, in order and as the results are asked for.

    Args:
        models: The models, each as for `predict`, or a folder of model files.
        device: The device's name. `local` is this machine.
        runtime: `onnxruntime`, `openvino` or `litert`.
        provider: The runtime's execution provider, such as `cpu` or `cuda`.
        threads: The number of threads for one inference.
        training: One training step in PyTorch instead of one inference.
        batch: The number of samples in that training step. The default is 64.
        method: `kernel`, or one of the baselines `layer`, `lookup`, `flops-bytes` and `flops`.
        statistic: Which of `best`, `mean` and `p90` is `latency_ms`. The default is `best`, or
            under load `mean`.
        calibrated: Whether to apply the profile's calibration, if it has one.
        load: Other work on the device: `live`, a number such as 0.5, or figures by name.
        shapes: The shapes of inputs with free dimensions, or the sizes of named dimensions.
        values: The values of inputs that decide a branch, a loop or a shape.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        on_error: `raise`, or `return` to give a bad model's error in place of its prediction.
        jobs: The number of processes, or -1 for one on each core.
    """
    query = TargetQuery.parse(device, runtime, provider, threads, training)
    predictor = predictor_for(
        query, method, statistic, calibrated, load, read_live_load, travels=jobs != 1
    )
    given: Any = [models] if is_folder(models) else models
    options = step_options(query, batch, shapes, values, signature)
    return stream(with_folders_opened(several(given)), options, predictor, on_error, jobs)
