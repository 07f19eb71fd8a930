"""Choosing where the parts of a model, or of several, should run."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from latpred.api.arguments import (
    ChannelNumbers,
    HostRules,
    Paths,
    constraints_of,
    goal_of,
    sampler_of,
    statistic_of,
    sweep_values,
    with_requirements,
)
from latpred.device.load_reading import read_live_load
from latpred.files import FilePath, check_output_path, path_of
from latpred.formats.options import Shapes, Values
from latpred.loading.models import ModelLike
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.io.workload_file import read_workload
from latpred.placement.plan import Plan
from latpred.placement.planner import plan_request
from latpred.placement.preprocessing import preprocessing_of
from latpred.placement.request import PartitionRequest
from latpred.placement.sweep import UNITS, Sweep, sweep_request
from latpred.placement.workload import WorkloadObjective
from latpred.placement.workload_plan import WorkloadPlan, plan_workload
from latpred.quantities import one_of, parse_duration
from latpred.report.charts import check_plot_path, save_chart
from latpred.report.plan_charts import plan_chart, sweep_chart
from latpred.report.plan_page import save_plan_page, save_sweep_page


def partition(
    model: "ModelLike | None" = None,
    cluster: FilePath | None = None,
    *,
    problem: FilePath | Mapping[str, Any] | None = None,
    device: str | None = None,
    server: str | None = None,
    link: str | None = None,
    runtime: str | None = None,
    provider: str | None = None,
    threads: int | None = None,
    method: str | None = None,
    statistic: str | None = None,
    power: str | float | None = None,
    load: str | float | None = None,
    shapes: Shapes = None,
    values: Values = None,
    pin: HostRules = None,
    forbid: HostRules = None,
    keep_input: bool = False,
    objective: str = "latency",
    max_cuts: int | None = None,
    time_limit: str | float = "10s",
    solver: str = "auto",
    frame_rate: float | None = None,
    exits: Mapping[str, float] | None = None,
    deadline: str | float | None = None,
    upload_order: bool = False,
    save_problem: FilePath | None = None,
    plot: FilePath | None = None,
    report: FilePath | None = None,
    signature: str | None = None,
    encoding: str | None = None,
    input_encoding: str | None = None,
    inputs: Paths = None,
    resize: str | int | None = None,
    channels: str | None = None,
    normalize: str | None = None,
    mean: ChannelNumbers = None,
    std: ChannelNumbers = None,
    prompt_tokens: int | None = None,
    context_tokens: int | None = None,
    precision: str | None = None,
) -> Plan:
    """Choose which host runs each part of a model.

    Args:
        model: A model file, a zoo name or a model in memory, as in `predict`.
        cluster: A cluster file. Without one, give `device`, `server` and `link`.
        problem: A problem file or its data, in place of a model and hosts.
        device: The host that has the input and needs the result: a profiled device, a what-if
            speed such as `5gflops`, or a CSV file of layers' times.
        server: The other host, given in the same way.
        link: The link between them: `3g`, `lte`, `wifi`, or a bit rate such as `20mbps`.
        runtime: The runtime of the two hosts' profiles.
        provider: The execution provider of their profiles.
        threads: The thread count of their profiles.
        method: The prediction method, as in `predict`. Default: `kernel`.
        statistic: Which predicted time to plan with: `best`, `mean` or `p90`. Default: `mean`, or
            `best` where a profile knows no other.
        power: The device's power while it computes, such as `3.5w`. A bare number is in milliwatts.
        load: The server's load, as in `predict`.
        shapes: The inputs' shapes, or the sizes of named dimensions.
        values: The values of inputs that control the graph's shapes or branches.
        signature: The signature of a TFLite file. The default is `serving_default`, or its first.
        pin: The host that layers must run on, by a pattern of their names in which `*` is any text.
        forbid: The host or hosts that layers must not run on, by such a pattern.
        keep_input: Keep on the source every tensor that the input could be copied back from.
        objective: What to optimise: `latency`, `throughput` or `energy`.
        max_cuts: The most changes of host along the model. Default: any number.
        time_limit: How long to search, such as `10s`. A bare number is in seconds.
        solver: `auto` prefers fewer cuts if more would gain less than the predictions' uncertainty.
            These do not: `exact`, `single-cut`, `min-cut`, `shortest-path`, `branch-and-bound`,
            `dynamic-programming`, `local-search` and `highs`.
        frame_rate: The frames a second to keep up with. If the objective's plan cannot, the plan
            is for throughput.
        exits: The accuracy of each early exit, by output. The most accurate one that meets
            `deadline` is chosen.
        deadline: The longest latency allowed, such as `50ms`. A bare number is in milliseconds.
        upload_order: Also plan the order in which to send the weights to the servers.
        save_problem: Where to save the problem, as .json.
        plot: Where to save a chart, as .png, .svg or .pdf.
        report: Where to save an HTML page.
        encoding: The lossiest encoding allowed between stages: `raw`, `float16` or `int8`.
            Default: `raw`, or what a problem file lists.
        input_encoding: Likewise for the input: `raw`, `uint8` or `jpeg`.
        inputs: Samples to take encoded sizes from: images, folders, videos or files of arrays.
        resize: How an image gets the input's size, as in `Pipeline`.
        channels: The model's order of colours: `rgb` or `bgr`.
        normalize: What a float input gets: `imagenet`, `0..1`, `-1..1` or `0..255`.
        mean: What to subtract from each channel, in place of `normalize`.
        std: What to divide each channel by then.
        prompt_tokens: The length of a language model's prompt. Default: 128.
        context_tokens: The context at which it adds a token. Default: the prompt and one token.
        precision: The weights of a language model that is given as a config.json or a zoo name:
            `float32`, `int8` or `int4`.

    Returns:
        The best plan found, with its predicted cost and a lower bound.

    Raises:
        UsageError: The arguments are invalid, or do not go together.
        ClusterError: The hosts are described wrongly, or no placement meets the constraints.
    """
    goal = goal_of(objective, max_cuts, time_limit, solver)
    goal = with_requirements(goal, frame_rate, exits, deadline, upload_order)
    chart_path = None if plot is None else check_plot_path(plot)
    page_path = None if report is None else check_output_path(report, ".html", ".htm")
    problem_path = None if save_problem is None else check_output_path(save_problem, ".json")
    constraints = constraints_of(
        pin, forbid, keep_input, encoding, input_encoding, problem is not None
    )
    stated = preprocessing_of(resize, channels, normalize, mean, std)
    request = PartitionRequest(
        model,
        cluster,
        problem=problem,
        device=device,
        server=server,
        link=link,
        runtime=runtime,
        provider=provider,
        threads=threads,
        method=method,
        statistic=statistic_of(statistic),
        power=power,
        load=load,
        shapes=shapes,
        values=values,
        signature=signature,
        constraints=constraints,
        sampler=sampler_of(inputs, stated, constraints),
        prompt_tokens=prompt_tokens,
        context_tokens=context_tokens,
        precision=precision,
    )
    plan = plan_request(request, goal, read_live_load, problem_path)
    if chart_path:
        save_chart(plan_chart(plan), chart_path, plan.warnings)
    if page_path:
        save_plan_page(plan, page_path)
    return plan


def sweep(
    model: "ModelLike | None" = None,
    cluster: FilePath | None = None,
    *,
    vary: str = "bandwidth",
    over: Sequence[float] | None = None,
    host: str | None = None,
    objective: str = "latency",
    max_cuts: int | None = None,
    time_limit: str | float = "1s",
    solver: str = "auto",
    plot: FilePath | None = None,
    report: FilePath | None = None,
    pin: HostRules = None,
    forbid: HostRules = None,
    keep_input: bool = False,
    statistic: str | None = None,
    encoding: str | None = None,
    input_encoding: str | None = None,
    inputs: Paths = None,
    resize: str | int | None = None,
    channels: str | None = None,
    normalize: str | None = None,
    mean: ChannelNumbers = None,
    std: ChannelNumbers = None,
    **question: Any,
) -> Sweep:
    """Vary one thing about a problem, and find where the best plan changes.

    Args:
        model: A model file, a zoo name or a model in memory, as in `predict`.
        cluster: A cluster file. Without one, give `device`, `server` and `link`.
        vary: `bandwidth` in Mbit/s, `speed` as a factor, the number of `hosts`, or the most `cuts`.
        over: The values to try, at most 200. Default: a wide range.
        host: The host whose links or speed vary, or which is copied to make more hosts.
        objective: What to optimise: `latency`, `throughput` or `energy`.
        max_cuts: The most changes of host along the model. Default: any number.
        time_limit: How long to search at each value. A bare number is in seconds.
        solver: `auto` prefers fewer cuts if more would gain less than the predictions' uncertainty.
            These do not: `exact`, `single-cut`, `min-cut`, `shortest-path`, `branch-and-bound`,
            `dynamic-programming`, `local-search` and `highs`.
        plot: Where to save a chart, as .png, .svg or .pdf.
        report: Where to save an HTML page.
        pin: The host that layers must run on, by a pattern of their names in which `*` is any text.
        forbid: The host or hosts that layers must not run on, by such a pattern.
        keep_input: Keep on the source every tensor that the input could be copied back from.
        statistic: Which predicted time to plan with: `best`, `mean` or `p90`. Default: `mean`, or
            `best` where a profile knows no other.
        encoding: The lossiest encoding allowed between stages: `raw`, `float16` or `int8`.
            Default: `raw`, or what a problem file lists.
        input_encoding: Likewise for the input: `raw`, `uint8` or `jpeg`.
        inputs: Samples to take encoded sizes from: images, folders, videos or files of arrays.
        resize: How an image gets the input's size, as in `Pipeline`.
        channels: The model's order of colours: `rgb` or `bgr`.
        normalize: What a float input gets: `imagenet`, `0..1`, `-1..1` or `0..255`.
        mean: What to subtract from each channel, in place of `normalize`.
        std: What to divide each channel by then.
        **question: The arguments of `partition` that describe the problem: `problem`, `device`,
            `server`, `link`, `runtime`, `provider`, `threads`, `method`, `power`, `load`,
            `shapes`, `values`, `signature`, `prompt_tokens`, `context_tokens` and `precision`.

    Returns:
        The best plan's cost at each value, and the break-even points.
    """
    vary = one_of(vary, list(UNITS), "--vary")
    goal = goal_of(objective, max_cuts, time_limit, solver)
    points = None if over is None else sweep_values(vary, over)
    chart_path = None if plot is None else check_plot_path(plot)
    page_path = None if report is None else check_output_path(report, ".html", ".htm")
    of_problem = question.get("problem") is not None
    constraints = constraints_of(pin, forbid, keep_input, encoding, input_encoding, of_problem)
    stated = preprocessing_of(resize, channels, normalize, mean, std)
    request = PartitionRequest(
        model,
        cluster,
        constraints=constraints,
        statistic=statistic_of(statistic),
        sampler=sampler_of(inputs, stated, constraints),
        **question,
    )
    result = sweep_request(request, goal, vary, points, host, read_live_load)
    if chart_path:
        save_chart(sweep_chart(result), chart_path, result.warnings)
    if page_path:
        save_sweep_page(result, page_path)
    return result


def place(
    workload: FilePath,
    cluster: FilePath,
    *,
    objective: str = "delay",
    time_limit: str | float = "10s",
    statistic: str | None = None,
) -> WorkloadPlan:
    """Place several models on one cluster together.

    Args:
        workload: A file of models, with their rates and deadlines.
        cluster: A cluster file without pins.
        objective: What to minimise: the mean `delay` of a frame, the `energy`, or the `cost`.
        time_limit: How long to search, such as `10s`. A bare number is in seconds.
        statistic: Which predicted time to plan with: `best`, `mean` or `p90`. Default: `mean`, or
            `best` where a profile knows no other.

    Returns:
        A plan for each model, and how busy each host and link is.

    Raises:
        ClusterError: A file has a mistake, or no placement meets the rates and deadlines.
    """
    wanted: WorkloadObjective = one_of(objective, get_args(WorkloadObjective), "objective")
    seconds = parse_duration(time_limit, "--time-limit")
    hosts = read_cluster(path_of(cluster, "cluster"))
    jobs = read_workload(
        path_of(workload, "workload"), hosts, read_live_load, statistic_of(statistic)
    )
    return plan_workload(jobs, hosts, wanted, seconds)
