"""A language model's plan, running: each step is a frame, and the workers keep the caches."""

import time
from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from queue import SimpleQueue
from typing import Any

import numpy as np

from latpred.agent.protocol.pipeline import WorkerStats
from latpred.errors import ModelError, RunError
from latpred.pipeline.conditions import ObservedConditions
from latpred.pipeline.coordinator import Event
from latpred.pipeline.flow import Context
from latpred.pipeline.reports import latest_stats
from latpred.pipeline.running_pipeline import RunningPipeline
from latpred.pipeline.stages.decoder_splitting import DecoderSplitter
from latpred.placement.building import BuiltProblem
from latpred.placement.conversation_memory import overflows
from latpred.placement.overheads import with_frame_costs
from latpred.placement.plan import Plan
from latpred.placement.planner import describe
from latpred.placement.problem import Placement, Problem
from latpred.predictors.slowdown import slowdown_of_a_token

_REPORTS_S = 2


@dataclass(frozen=True)
class NewToken:
    token: int
    context_tokens: int  # before it
    ms: float  # since the token before it, or since the prompt was sent
    epoch: int
    placement: Placement
    is_steady: bool  # it took one step of one token, on the plan of the token before it


class DecoderPipeline(RunningPipeline):
    _splitter_type = DecoderSplitter

    def __init__(
        self,
        built: BuiltProblem,
        plan: Plan,
        *arguments: Any,
        on_event: Callable[[Event], None],
        **settings: Any,
    ) -> None:
        """A host that is short of memory may never reach the report, so that is said first."""
        assert built.conversation is not None
        for text in overflows(built.problem, plan.placement, built.conversation.memories):
            on_event(Event(0.0, "warning", text))
        super().__init__(built, plan, *arguments, on_event=on_event, **settings)

    def warm_up(self, token: int) -> None:
        """A stage's first run reads its weights from the disk, which is part of loading it."""
        for _ in self.tokens_after([token], 1, ()):
            pass

    def tokens_after(
        self, prompt: Sequence[int], most: int, end_tokens: Collection[int]
    ) -> Generator[NewToken, None, None]:
        """The likeliest one each time, up to and including an end token."""
        splitter, flow = self.config.splitter, self.coordinator.flow
        (given,), (output,) = splitter.inputs, splitter.outputs
        if max(prompt) >= (vocabulary := splitter.file.tensors[output].shape[-1]):
            raise ModelError(
                f"The tokenizer gives the token {max(prompt):,}, but the model has only "
                f"{vocabulary:,} tokens. Copy tokenizer.json from this model's own repository."
            )
        tokens, contexts = list(prompt), SimpleQueue[Context | None]()

        def ask() -> None:
            # A lost cache is rebuilt in steps as long as the prompt, for which there is memory.
            contexts.put(Context(given.name, np.array(tokens, given.dtype), len(prompt)))

        before, epoch = time.monotonic(), 0
        ask()
        try:
            with closing(flow.stream(iter(contexts.get, None), 1)) as frames:
                for frame in frames:
                    assert frame.counts is not None and frame.done_at is not None
                    if (context := sum(frame.counts)) < len(tokens):
                        ask()
                        continue
                    tokens.append(token := int(frame.outputs[output][0]))
                    if token in end_tokens or len(tokens) == len(prompt) + most:
                        contexts.put(None)
                    else:
                        ask()  # before the caller's turn, so that the hosts work meanwhile
                    ms, is_steady = 1000 * (frame.done_at - before), frame.epoch == epoch
                    before, epoch = frame.done_at, frame.epoch
                    yield NewToken(token, context, ms, epoch, self.coordinator.placement, is_steady)
        except RunError as error:
            count = len(tokens) - len(prompt)
            cause = error.__cause__ or error
            raise RunError(f"The text stopped after {count} token(s). {cause}", count) from cause
        finally:
            contexts.put(None)

    @property
    def notes(self) -> list[str]:
        """The warnings that belong to no plan."""
        return [*self._notes, *self._speed.warnings()]

    def plan_of(self, built: BuiltProblem, placement: Placement) -> Plan:
        """With the workers' own costs, and at the hosts' present speed."""

        def now(problem: Problem, slowdowns: Mapping[str, float]) -> Problem:
            priced = with_frame_costs(problem, built.profiles)
            slowed = ObservedConditions(priced, None, slowdowns).problem()
            return self._speed.with_side_effects(slowed)

        assert built.conversation is not None
        checked = self.coordinator.slowdowns
        conversation = replace(built.conversation, prompt=now(built.conversation.prompt, checked))
        token = now(built.problem, {host: slowdown_of_a_token(x) for host, x in checked.items()})
        built = replace(built, problem=token, conversation=conversation)
        return describe(built, placement, "latency", constraints=built.constraints)

    def final_stats(self) -> Mapping[str, WorkerStats]:
        """Each worker's report of all that it has done. A silent one is not waited for."""
        pool, end = self.coordinator.pool, time.monotonic() + _REPORTS_S
        for _ in range(2):  # the first report may have been on its way
            seen = latest_stats(self.coordinator)
            while time.monotonic() < end and not _have_settled(
                latest_stats(self.coordinator), seen
            ):
                pool.soon(pool.ping)
                time.sleep(0.02)
        return latest_stats(self.coordinator)


def _have_settled(stats: Mapping[str, WorkerStats], seen: Mapping[str, WorkerStats]) -> bool:
    """Bytes count once they are acknowledged."""
    is_sending = any(link["stalled_s"] for x in stats.values() for link in x["links"].values())
    return not is_sending and all(x is not seen.get(host) for host, x in stats.items())
