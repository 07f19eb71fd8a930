"""Which models to time, for a device that latpred cannot reach."""

from typing import Any

from latpred.api.predicting import Models
from latpred.errors import UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.batches import load_all, several
from latpred.loading.folders import is_folder, with_folders_opened
from latpred.profiler.times_folder import Suggestion, suggest_models
from latpred.profiles.target import LOCAL, TargetQuery
from latpred.profiles.times_profiling import LEAST_TIMES
from latpred.profiles.what_if import parse_precision
from latpred.quantities import whole_number

_MOST_MODELS = 200


def suggest(
    out: FilePath,
    *,
    count: int = 10,
    runtime: str | None = None,
    like: str | None = None,
    among: Models | None = None,
    precision: str | None = None,
    shapes: Shapes = None,
    values: Values = None,
) -> Suggestion:
    """Write the small models whose times would teach most about a device, and a CSV to fill in.

    Time them in any way, fill in the file, and give it to `profile` as `from_times`.

    Args:
        out: The folder for the models and `times.csv`. A filled-in file is never replaced.
        count: How many models to time.
        runtime: `litert` for TFLite files. The default is ONNX, or the format of `like`.
        like: A profiled device that resembles this one.
        among: Your own models, or a folder of them, to choose from. Files are listed, not copied.
        precision: `int8` for quantised files. The default is `float32`.
        shapes: For `among`, the shapes of inputs with free dimensions.
        values: For `among`, the values of inputs that decide a branch, a loop or a shape.
    """
    folder, query = path_of(out, "folder"), TargetQuery.parse(LOCAL, runtime)
    whole_number(count, "--count", _MOST_MODELS, LEAST_TIMES)
    if query.trains:
        raise UsageError("Choose onnxruntime, litert or openvino. The models are for inference.")
    if among is not None and precision is not None:
        raise UsageError("Leave out --precision: the models of --among are taken as they are.")
    own = None
    if among is not None:
        given: Any = [among] if is_folder(among) else among
        own = load_all(with_folders_opened(several(given)), input_options(shapes, values))
        if not own:
            raise UsageError("Give some models to choose among, or leave that out.")
    return suggest_models(folder, count, query, like, own, parse_precision(precision) or "float32")
