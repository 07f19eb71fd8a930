"""`latpred measure`."""

from latpred.api.measuring import measure_many
from latpred.cli import flags
from latpred.cli.grouped_help import grouped
from latpred.cli.output import show_by_kind, show_results
from latpred.report.latency_tables import show_measurements
from latpred.report.token_tables import show_measured_decoders

COMMAND = grouped(
    {"device": "Target", "training": "Measuring", "shape": "Models", "as_json": "Results"}
)


def measure(
    models: flags.Models,
    device: flags.Device,
    runtime: flags.Runtime = None,
    provider: flags.Provider = None,
    threads: flags.Threads = None,
    training: flags.Training = False,
    batch: flags.Batch = None,
    duration: flags.Duration = None,
    statistic: flags.Statistic = None,
    load: flags.Load = None,
    shape: flags.Shape = None,
    value: flags.Value = None,
    signature: flags.Signature = None,
    prompt_tokens: flags.PromptTokens = None,
    context_tokens: flags.ContextTokens = None,
    precision: flags.BuiltPrecision = None,
    as_json: flags.Json = False,
) -> None:
    """Run models on a device and time them."""
    results = measure_many(
        models,
        device,
        runtime=runtime,
        provider=provider,
        threads=threads,
        training=training,
        batch=batch,
        duration=duration,
        load=load,
        statistic=statistic,
        shapes=flags.parse_shapes(shape),
        values=flags.parse_values(value),
        signature=signature,
        prompt_tokens=prompt_tokens,
        context_tokens=context_tokens,
        precision=precision,
        on_error="return",
        progress=True,
    )
    show_results(
        results, as_json, lambda good: show_by_kind(good, show_measurements, show_measured_decoders)
    )
