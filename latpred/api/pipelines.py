"""A plan, running on a cluster."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from latpred.api.arguments import HostRules, constraints_of, goal_of, statistic_of
from latpred.api.splitting import PlanLike, saved_plan
from latpred.device.load_reading import read_live_load
from latpred.errors import UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import Shapes, Values, input_options
from latpred.loading.models import ModelLike, load_model
from latpred.pipeline.coordinator import Event
from latpred.pipeline.frames.inputs import FrameReader
from latpred.pipeline.running_pipeline import RunningPipeline
from latpred.pipeline.sample_sizes import sample_sizes
from latpred.pipeline.saved_plans import as_planned, check_encodings, planned_model
from latpred.placement.building import build_problem
from latpred.placement.conversation import only_generate
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.planner import make_plan
from latpred.placement.preprocessing import preprocessing_of
from latpred.placement.restrictions import Constraints
from latpred.quantities import parse_duration, positive
from latpred.tensor_encodings import RAW


class Pipeline(RunningPipeline):
    """Starts a worker on each host, and holds them until it is closed. Use it in a `with`.

    Args:
        model: An ONNX or TFLite file, a zoo name or a model object.
        cluster: A cluster file.
        plan: A `Plan`, its `to_dict()`, or a file of that. It brings its own objective,
            statistic and constraints. Without one, the pipeline plans for itself.
        objective: `latency` (the default), `throughput` or `energy`.
        statistic: Which predicted time to plan with: `best`, `mean` or `p90`. Default: `mean`, or
            `best` where a profile knows no other.
        max_cuts: The most changes of host along the model.
        time_limit: How long to search for the first plan.
        pin: The host that layers must run on, by a pattern of their names.
        forbid: The hosts that layers must not run on, by a pattern of their names.
        keep_input: Whether the raw input must stay on the source, in every later plan too.
        frame_rate: The frames a second to plan for.
        shapes: Input shapes by name, where the model leaves them open.
        values: Values by name, for inputs that decide shapes.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        adapt: Whether to plan again when links, loads or the frame rate change.
        timeout: How long a worker may be silent before it counts as lost.
        on_event: Called, from another thread, with each loss, restart and switch of plan, and
            each frame that is skipped.
        encoding: The lossiest encoding between stages: `raw` (default), `float16` or `int8`.
        input_encoding: Likewise for the input: `raw` (default), `uint8` or `jpeg`.
        inputs: A path, or a list of what `map` takes, as samples. Encoded sizes are taken from
            the first few, and paths are checked before any worker starts.
        resize: How an image gets the input's size: `crop` (default), `pad`, `stretch`, or the
            shorter side before a centre crop. This and the next four win over the cluster file.
        channels: The model's order of colours: `rgb` (default) or `bgr`.
        normalize: What a float input gets: `imagenet`, `0..1` (assumed), `-1..1` or `0..255`.
        mean: What to subtract from each channel, in place of `normalize`.
        std: What to divide each channel by then.
        skip_damaged: Whether to leave out an image or a video frame that cannot be read.
        emulate_links: Whether to hold local workers to the cluster file's bandwidths and delays.
        endless: Whether to wait for a needed host for as long as it takes, also at the start.
        stop: Once it is set, no more inputs are drawn, and `map` ends after those under way.
        check_speed: Whether to time reference networks on the hosts for two seconds first, so that
            `plan` predicts for their present speed. `run` does so by default.

    Raises:
        ClusterError: No plan meets the constraints, or a host in the plan cannot run a stage.
        DeviceError: A worker that the plan needs cannot be started or reached.
    """

    def __init__(
        self,
        model: "ModelLike",
        cluster: FilePath,
        *,
        plan: PlanLike | None = None,
        objective: str | None = None,
        statistic: str | None = None,
        max_cuts: int | None = None,
        time_limit: str | float = "10s",
        pin: HostRules = None,
        forbid: HostRules = None,
        keep_input: bool = False,
        frame_rate: float | None = None,
        shapes: Shapes = None,
        values: Values = None,
        adapt: bool = False,
        timeout: str | float = "10s",
        on_event: Callable[[Event], None] | None = None,
        signature: str | None = None,
        encoding: str | None = None,
        input_encoding: str | None = None,
        inputs: Any = None,
        resize: str | int | None = None,
        channels: str | None = None,
        normalize: str | None = None,
        mean: str | float | Sequence[float] | None = None,
        std: str | float | Sequence[float] | None = None,
        skip_damaged: bool = False,
        emulate_links: bool = False,
        endless: bool = False,
        stop: threading.Event | None = None,
        check_speed: bool = False,
    ) -> None:
        goal = goal_of(objective or "latency", max_cuts, time_limit, "auto")
        rate = None if frame_rate is None else positive(frame_rate, "--frame-rate")
        patience_s = max(parse_duration(timeout, "--timeout"), 1)
        hosts, options = (
            read_cluster(path_of(cluster, "cluster")),
            input_options(shapes, values, signature),
        )
        stated = preprocessing_of(resize, channels, normalize, mean, std)
        hosts = replace(hosts, preprocessing=stated.over(hosts.preprocessing))
        constraints = constraints_of(pin, forbid, keep_input, encoding, input_encoding)
        if plan is None:
            saved, loaded, chosen = None, load_model(model, options), statistic_of(statistic)
            goal = replace(goal, frame_rate=rate)
        elif objective or statistic or pin or forbid or keep_input or max_cuts is not None:
            raise UsageError(
                "A plan has its own objective and constraints, and its own statistic. "
                "Leave out either those, or --plan."
            )
        else:
            saved = saved_plan(plan)
            check_encodings(saved.constraints, constraints, encoding, input_encoding)
            loaded, constraints = planned_model(model, saved, options), saved.constraints
            # The default is the mean too, without a warning for each profile that lacks it.
            chosen = None if saved.statistic == "mean" else saved.statistic
            goal = goal_of(saved.objective, constraints.max_cuts, time_limit, "auto")
            goal = replace(goal, frame_rate=rate or saved.frame_rate)
        if loaded.graph.step:
            raise only_generate(loaded.name, "run")

        began, tell = time.monotonic(), on_event or (lambda _: None)

        def skip(text: str) -> None:
            tell(Event(time.monotonic() - began, "skipped", text))

        tensors = [x for x in loaded.as_staged().graph.inputs if not x.constant]
        reader = FrameReader(tensors, hosts.preprocessing, skip if skip_damaged else None)
        given, samples, notes = reader.checked(inputs), list[Any](), list[str]()
        if (constraints.encoding, constraints.input_encoding) != (RAW, RAW):
            samples, notes = self._samples(reader, given, constraints)
        sampled = sample_sizes(loaded, samples, hosts.preprocessing, constraints.encoding)
        sizes = sampled.encoded_bytes
        built = build_problem(
            loaded, hosts, constraints, "kernel", read_live_load, chosen, encoded_bytes=sizes
        )
        built, first = as_planned(built, saved) if saved else (built, make_plan(built, goal))
        super().__init__(
            built,
            first,
            hosts,
            goal,
            reader,
            notes=(*notes, *sampled.warnings),
            adapts=bool(adapt),
            patience_s=patience_s,
            on_event=tell,
            waits=bool(endless),
            stop=stop,
            emulate_links=bool(emulate_links),
            checks_speed=bool(check_speed),
        )

    def _samples(
        self, reader: FrameReader, given: list[Any], constraints: Constraints
    ) -> tuple[list[Any], list[str]]:
        """The frames that the encoded sizes are taken from, and what to say about them."""
        return given, []
