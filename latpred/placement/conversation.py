"""What a plan for a language model needs beside the problem of its token's step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path

from latpred.errors import ClusterError, UsageError
from latpred.graph.structure import Graph
from latpred.placement.blocks import cache_of, held_by, in_blocks
from latpred.placement.cluster import Cluster
from latpred.placement.conversation_memory import DecoderMemory, overflows, within_decoder_peaks
from latpred.placement.host_times import HostTimes
from latpred.placement.problem import Problem
from latpred.placement.restrictions import Constraints
from latpred.placement.stages import Stage
from latpred.tensor_encodings import RAW

UNCUTTABLE = (
    "The model cannot be split, because its blocks cannot be told apart. A merged export, such as "
    "decoder_model_merged.onnx, holds them all in one branch. To split the model, export it again "
    "with `python -m onnxruntime_genai.models.builder -m NAME -o FOLDER -p int4 -e cpu`, or with "
    "`optimum-cli export onnx --task text-generation-with-past --no-post-process`."
)


@dataclass(frozen=True)
class Conversation:
    prompt: Problem  # with the same units, and no limits
    prompt_tokens: int
    context_tokens: int
    memories: Mapping[str, DecoderMemory]  # of the hosts whose profiles can say
    limits_bytes: Mapping[str, float]  # each host's `memory_mb`
    has_four_bits: bool

    def sized(self, stages: Sequence[Stage], problem: Problem) -> tuple[list[Stage], list[str]]:
        """Each stage with its cache and its peak, and warnings about hosts that are full."""
        units, found = {unit.name: unit for unit in problem.units}, []
        for stage in stages:
            own, memory = [units[name] for name in stage.units], self.memories.get(stage.host)
            found.append(
                replace(
                    stage,
                    weight_bytes=stage.weight_bytes - cache_of(own),
                    kv_cache_bytes=cache_of(own),
                    peak_memory_bytes=memory.peak_bytes(own) if memory and own else None,
                )
            )
        placement = {name: stage.host for stage in stages for name in stage.units}
        return found, list(overflows(problem, placement, self.memories))

    def why_no_room(self, problem: Problem) -> str:
        units, limits = problem.units, []
        for host in problem.hosts:
            if (size := self.limits_bytes[host]) < inf:
                limits.append(f"{host} has a memory_mb of {size / 1e6:,g}")
            if (memory := self.memories.get(host)) and memory.limit_bytes < inf:
                limits.append(
                    f"{host} has a peak_memory_mb of {memory.limit_bytes / 1e6:,g}, and alone "
                    f"would need {memory.peak_bytes(units) / 1e6:,.0f} MB"
                )
        ways = ["4-bit weights (a 4-bit export, or --precision int4 for a config)"]
        ways = [] if self.has_four_bits else ways
        if any(len(unit.ms) < len(problem.hosts) for unit in units):
            ways.insert(0, "lifting a pin, a ban or --keep-input")
        ways += ["a shorter --context-tokens or --prompt-tokens", "higher limits"]
        ways += ["another host"] * (len(units) > 1)
        return (
            f"No placement fits the {(held_by(units) - cache_of(units)) / 1e6:,.4g} MB of weights "
            f"and the {cache_of(units) / 1e6:,.4g} MB of KV cache for {self.context_tokens:,} "
            f"tokens into the hosts' memory: {'; '.join(limits)}. Try {', '.join(ways[:-1])}, or "
            f"{ways[-1]}.{f' {UNCUTTABLE}' * (len(units) == 1)}"
        )


@dataclass(frozen=True)
class PricedStep:
    graph: Graph
    problem: Problem  # of its kernels, as if its caches were inputs and outputs
    times: Mapping[str, HostTimes]


def conversation_of(prompt: PricedStep, token: PricedStep) -> tuple[Problem, Conversation]:
    """The token's problem within the limits on memory, and the rest."""
    first, step = prompt.graph.step, token.graph.step
    assert first and step
    for is_whole in (False, True):
        reading = in_blocks(prompt.problem, prompt.graph, first, is_whole)
        problem = in_blocks(token.problem, token.graph, step, is_whole)
        if len(reading.units) == len(problem.units):
            break
    layers, memories = {unit.name: unit.layers for unit in reading.units}, {}
    for host, own in token.times.items():
        if own.memory and (in_prompt := prompt.times[host].memory):
            memories[host] = DecoderMemory(in_prompt, own.memory, layers, prompt.graph)
    conversation = Conversation(
        reading,
        first.new_tokens,
        step.context_tokens,
        memories,
        problem.memory_bytes,
        any(layer.attrs.get("bits") == 4 for layer in token.graph.layers),
    )
    problem = replace(problem, machines={})  # one stage works at a time
    return within_decoder_peaks(problem, memories, problem.memory_bytes), conversation


def check_for_decoder(cluster: Cluster, constraints: Constraints) -> None:
    if (constraints.encoding, constraints.input_encoding) != (RAW, RAW):
        raise UsageError(
            "Leave out --encoding and --input-encoding. A language model sends a few kilobytes for "
            "each token, and sends them raw."
        )
    for name, host in cluster.hosts.items():
        if isinstance(host.speed, Path):
            raise ClusterError(
                f"The file of '{name}' has one time for each layer, but a language model's layers "
                "take one for the prompt and another for a token. Name a profiled device instead."
            )


def decoder_warnings(problem: Problem, cluster: Cluster) -> Iterator[str]:
    if len(problem.units) == 1:
        yield UNCUTTABLE
    if any(isinstance(host.speed, float | int) for host in cluster.hosts.values()):
        yield (
            "A what-if speed counts only arithmetic, but a token's time depends on the speed of "
            "memory. Profile the device for a figure that holds."
        )


def only_generate(model: str | None, command: str) -> UsageError:
    """For the commands that take each frame by itself."""
    return UsageError(
        f"{model} is a language model, whose cache `{command}` cannot keep from one token to the "
        "next. Run it with `latpred generate MODEL --cluster FILE --prompt TEXT`, and see its plan "
        "with `latpred partition`."
    )
