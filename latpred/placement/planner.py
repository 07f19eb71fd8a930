"""From a problem and a goal to a plan."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from math import isclose
from pathlib import Path
from typing import Any

from latpred.errors import ClusterError, UsageError
from latpred.graph.modules import module_of
from latpred.placement.blocks import cache_of
from latpred.placement.building import BuiltProblem
from latpred.placement.cost import Cost, cost_of
from latpred.placement.encoding_hint import encoding_hint
from latpred.placement.exits import best_exit
from latpred.placement.gain import gain_of
from latpred.placement.headroom import with_headroom
from latpred.placement.host_times import LoadReader
from latpred.placement.io.problem_file import write_problem
from latpred.placement.peak_memory import with_peaks
from latpred.placement.plan import Plan
from latpred.placement.problem import TOLERANCE, Objective, Placement, Problem
from latpred.placement.request import PartitionRequest
from latpred.placement.simplicity import SEARCH_SHARE, errors_to_weigh, simplest
from latpred.placement.solvers.choice import NoRoomError, solve
from latpred.placement.solvers.search import Search
from latpred.placement.solvers.single_cut import best_cut, candidate_cuts
from latpred.placement.stage_format import split_warnings
from latpred.placement.stages import loads_of, stages_of
from latpred.placement.upload_order import upload_order


@dataclass(frozen=True)
class Goal:
    objective: Objective = "latency"
    max_cuts: int | None = None
    seconds: float = 10.0
    solver: str = "auto"
    frame_rate: float | None = None
    exits: Mapping[str, float] = field(default_factory=dict)  # accuracies, by output
    deadline_ms: float | None = None
    upload: bool = False

    def search(self, problem: Problem) -> Search:
        if self.objective == "energy" and not problem.has_power:
            raise ClusterError(
                "The energy objective needs power figures. Give --power 3.5w for the device, or "
                "power_mw for a host in the file."
            )
        return solve(problem, self.objective, self.max_cuts, self.seconds, self.solver)

    def check_for(self, built: BuiltProblem) -> None:
        """Refuse what makes no sense for a language model."""
        rates = {"--objective throughput": self.objective == "throughput"}
        rates["--frame-rate"] = bool(self.frame_rate)
        others = {"--exit": bool(self.exits), "--upload-order": self.upload}
        for flag, is_given in (rates | others).items() if built.conversation else ():
            if is_given and flag in rates:
                raise UsageError(
                    f"Leave out {flag}. Each token of a conversation waits for the one before, so "
                    "the plan of least latency has the most tokens a second. To require a rate, "
                    "give the time for a token, as in --deadline 100ms."
                )
            if is_given:
                raise UsageError(f"Leave out {flag}: it is not for language models.")

    def is_met(self, cost: Cost) -> bool:
        """Whether a cost keeps to the frame rate and the deadline."""
        in_time = self.deadline_ms is None or cost.latency_ms <= self.deadline_ms
        return in_time and cost.period_ms * (self.frame_rate or 0) <= 1000


def plan_request(
    request: PartitionRequest, goal: Goal, read_load: LoadReader, problem_path: Path | None
) -> Plan:
    """Build the request's problem and solve it. Building may use up half of the time limit."""
    start, built = time.monotonic(), request.build(read_load)
    if problem_path:
        write_problem(built.problem, problem_path)
    left_s = max(goal.seconds - (time.monotonic() - start), goal.seconds / 2)
    plan = make_plan(built, replace(goal, seconds=left_s))
    return replace(plan, warnings=(*split_warnings(built, plan.placement), *plan.warnings))


def make_plan(built: BuiltProblem, goal: Goal) -> Plan:
    """Search for the best placement, or a simpler one within the doubt, and describe it."""
    goal.check_for(built)
    problem, warnings, conversation = built.problem, list[str](), built.conversation
    extras: dict[str, Any] = {"frame_rate": goal.frame_rate}
    goal = replace(goal, seconds=goal.seconds / (1 + goal.upload))
    upload_s, end = goal.seconds, time.monotonic() + goal.seconds
    if errors := errors_to_weigh(built, goal.solver):
        goal = replace(goal, seconds=SEARCH_SHARE * goal.seconds)
    if goal.exits and goal.deadline_ms:
        settings = goal.max_cuts, goal.seconds, goal.solver
        search, extras["exits"] = best_exit(problem, goal.exits, goal.deadline_ms, *settings)
        extras["exit"] = search.problem.outputs[0]
    elif goal.frame_rate:
        search, warnings = _for_frame_rate(problem, goal, goal.frame_rate)
    else:
        try:
            search = goal.search(problem)
        except NoRoomError as error:
            why = conversation.why_no_room(problem) if conversation else str(error)
            raise ClusterError(why) from None
    chosen, extras["forgone"] = simplest(search, errors, end, goal.is_met)
    if conversation and errors:
        roomy = with_headroom(chosen, conversation, end)
        if roomy.value <= (goal.deadline_ms or roomy.value):
            warnings += _headroom_warnings(roomy.value / chosen.value - 1)
            chosen = roomy
    problem, placement = search.problem, search.placement_of(chosen.best)
    if goal.upload:
        extras["upload"] = upload_order(problem, placement, goal.max_cuts, upload_s)
    if (
        goal.frame_rate
        and search.objective == "throughput"
        and chosen.value * goal.frame_rate > 1000
    ):
        warnings.append(
            f"It keeps up with {1000 / chosen.value:.4g} frames a second, not {goal.frame_rate:g}. "
            "Drop frames, or add hosts."
        )
    if search.objective == "energy" and problem.source not in problem.power_mw:
        warnings.append(f"{problem.source} has no power figure, so its computing counts as free.")
    plan = describe(
        replace(built, problem=problem, warnings=(*warnings, *built.warnings)),
        placement,
        search.objective,
        optimal=search.is_proven and chosen.value <= search.value * (1 + 2 * TOLERANCE),
        lower_bound=search.value if search.is_proven else search.bound * (1 - TOLERANCE),
        solver=chosen.found_by,
        constraints=replace(built.constraints, max_cuts=goal.max_cuts),
        encoding_hint=encoding_hint(built, search, chosen, goal.seconds / 10),
        **extras,
    )
    if goal.deadline_ms and plan.latency_ms > goal.deadline_ms:
        remedy = "use faster hosts or links"
        if plan.objective != "latency":
            remedy = f"plan for the least latency: this plan is for {plan.objective}"
        raise ClusterError(
            f"The plan takes {plan.latency_ms:.4g} ms, past the deadline of {goal.deadline_ms:g} "
            f"ms. Allow that, or {remedy}."
        )
    return plan


def describe(built: BuiltProblem, placement: Placement, objective: Objective, **known: Any) -> Plan:
    """The plan of a given placement."""
    problem, model = built.problem, built.model
    cost = cost_of(problem, placement, objective, known.pop("encodings", None))
    candidates = candidate_cuts(problem, objective) if len(problem.hosts) == 2 else []
    stages = stages_of(problem, placement, cost.encodings)
    stages, overflows = with_peaks(stages, problem, built.memories)
    plan = Plan(
        model=model.name if model else None,
        model_sha256=model.sha256() if model else None,
        shapes={tensor.name: tensor.shape for tensor in model.graph.inputs} if model else None,
        objective=objective,
        values=built.values if model else None,
        signature=model.options.signature if model else None,
        hosts=built.bases,
        runtimes={host: target.runtime for host, target in built.targets.items()},
        units={unit.name: unit.layers for unit in problem.units},
        modules=_modules(built),
        placement=placement,
        latency_ms=cost.latency_ms,
        period_ms=cost.period_ms,
        energy_mj=cost.energy_mj if problem.has_power else None,
        cut=best_cut(candidates, objective),
        candidates=tuple(candidates),
        warnings=(*overflows, *built.warnings),
        statistic=built.statistic,
        other_statistics=built.other_statistics,
        cuts=cost.cuts,
        encodings=cost.encodings,
        stages=stages,
        loads_ms=loads_of(cost),
        gain=gain_of(built, placement, cost, objective),
        optimal=known.pop("optimal", False),
        lower_bound=known.pop("lower_bound", 0.0),
        **known,
    )
    return _for_conversation(plan, built)


def _for_conversation(plan: Plan, built: BuiltProblem) -> Plan:
    """Each token waits for the one before, so no two stages work at once."""
    if not (conversation := built.conversation):
        return plan
    stages, overflows = conversation.sized(plan.stages, built.problem)
    cuts = {cut: replace(cut, period_ms=cut.latency_ms) for cut in plan.candidates}
    best, own = cuts[plan.cut] if plan.cut else None, plan.own_cut
    if best and own and isclose(own.latency_ms, best.latency_ms) and plan.objective == "latency":
        best = cuts[own]  # between like hosts, every cut costs the same
    return replace(
        plan,
        shapes={},
        values={},
        modules={},
        period_ms=plan.latency_ms,
        cut=best,
        candidates=tuple(cuts.values()),
        stages=tuple(stages),
        warnings=(*overflows, *plan.warnings),
        time_to_first_token_ms=cost_of(conversation.prompt, plan.placement).latency_ms,
        kv_cache_bytes=cache_of(built.problem.units),
        prompt_tokens=conversation.prompt_tokens,
        context_tokens=conversation.context_tokens,
        precision=built.model.options.precision if built.model else None,
    )


def _headroom_warnings(loss: float) -> list[str]:
    text = (
        f"This plan gives up {max(loss, 0.001):.1%} to keep further below peak_memory_mb, since a "
        "predicted peak may be too low. --solver exact goes up to the limit."
    )
    return [text] * (loss > TOLERANCE)


def _modules(built: BuiltProblem) -> dict[str, str]:
    """A unit's is that of its first layer that has one: a convolution, and not its activation."""
    layers = {x.name: x for x in built.model.graph.layers} if built.model else {}
    modules = {}
    for unit in built.problem.units:
        named = filter(None, (module_of(layers[name]) for name in unit.layers if name in layers))
        if module := next(named, None):
            modules[unit.name] = module
    return modules


def _for_frame_rate(problem: Problem, goal: Goal, rate: float) -> tuple[Search, list[str]]:
    """DADS's choice: the goal's own plan if it keeps up, and otherwise the best throughput."""
    alone = goal.objective == "throughput"
    goal = replace(goal, seconds=goal.seconds / (1 if alone else 2))
    search, warnings = goal.search(problem), []
    period_ms = cost_of(problem, search.placement_of(search.best), goal.objective).period_ms
    if period_ms * rate > 1000 and not alone:
        warnings.append(
            f"The plan of least {goal.objective} manages only {1000 / period_ms:.4g} frames a "
            "second, so this one is for throughput."
        )
        solver = "auto" if goal.solver == "shortest-path" else goal.solver
        search = replace(goal, objective="throughput", solver=solver).search(problem)
    return search, warnings
