"""Prices each change by a second prediction, and says how far its gain can be trusted."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from math import hypot

from latpred.errors import LatpredError, some_of
from latpred.fusion.kernel import TO_BLOCKED, TO_PLAIN
from latpred.graph.assembler import MALFORMED_MODEL_ERRORS
from latpred.graph.modules import module_of
from latpred.loading.models import Model
from latpred.profiles.advice.changes import Rewrite, rewrites_of
from latpred.profiles.advice.item import Advice
from latpred.profiles.prediction import KernelTime, Prediction
from latpred.profiles.profile import Profile
from latpred.profiles.target import Target

LEAST_GAIN_PERCENT = 5  # less is lost in the noise of most devices
_WITHIN_UNCERTAINTY = "The gain is within the predictions' uncertainty."
_NOTABLE_SHARE = 0.2  # of the gain, for the time of the kernels that were not measured
# The last argument says whether the model has its final precision, whatever `--precision` asks.
Predict = Callable[[Model, Profile, bool], Prediction]


def advice_for(
    model: Model, before: Prediction, profile: Profile, others: Sequence[Profile], predict: Predict
) -> tuple[Advice, ...]:
    """The largest gain first, and those in doubt last. `others` are the device's profiles."""
    best: dict[tuple[str, str], Advice] = {}
    for rewrite, target_profile in _trials(model, profile, others):
        try:
            after = predict(rewrite.make(), target_profile, rewrite.kind == "precision")
        except (LatpredError, *MALFORMED_MODEL_ERRORS):
            continue  # the model has no such form, or that profile cannot answer
        if after.statistic != before.statistic:
            continue
        item, key = _priced(rewrite, before, after), (rewrite.kind, rewrite.topic)
        # Where that is the only doubt, the profile knows both models, and they are about as fast.
        if item.gain_percent >= LEAST_GAIN_PERCENT and item.doubts != (_WITHIN_UNCERTAINTY,):
            best[key] = min(best.get(key, item), item, key=_rank)
    return tuple(sorted(best.values(), key=_rank))


def _rank(item: Advice) -> tuple[int, float]:
    return len(item.doubts), item.latency_ms


def _trials(
    model: Model, profile: Profile, others: Sequence[Profile]
) -> Iterator[tuple[Rewrite, Profile]]:
    yield from ((rewrite, profile) for rewrite in rewrites_of(model, profile))
    own = profile.record.target
    for other in others:
        target = other.record.target
        # Only ONNX Runtime runs a language model's operators.
        if target != own and not (model.graph.step and target.runtime != "onnxruntime"):
            moving = Rewrite(
                "target",
                _moving(model, own, target),
                lambda: model,
                affects_accuracy=target.provider not in (own.provider, "cpu"),  # often in float16
                topic=f"{target.runtime} {target.provider}",
            )
            yield moving, other


def _moving(model: Model, old: Target, new: Target) -> str:
    changed = {key: x for key, x in vars(new).items() if x and x != getattr(old, key)}
    flags = " ".join(f"--{key} {value}" for key, value in changed.items())
    converts = model.format is not None and new.dialect not in (old.dialect, model.graph.dialect)
    verb = f"Convert it for {new.runtime}, and run" if converts else "Run"
    return f"{verb} it on {new}." + f" {flags} predicts that." * bool(flags)


def _priced(rewrite: Rewrite, before: Prediction, after: Prediction) -> Advice:
    old, new = before.token_step or before, after.token_step or after
    times_ms = {name: kernel.latency_ms for kernel in old.kernels for name in kernel.layers}
    layers = sorted(rewrite.layers, key=lambda layer: -times_ms.get(layer.name, 0))
    action, gain_ms = rewrite.action, old.latency_ms - new.latency_ms
    if rewrite.kind in ("channels", "layout", "activation"):
        had, left = (sum(k.type in (TO_BLOCKED, TO_PLAIN) for k in x.kernels) for x in (old, new))
        if left < had:
            action += f" It avoids {had - left} of the runtime's {had} layout conversions."
    modules = [module_of(layer) for layer in layers]
    places = [module or layer.name for module, layer in zip(modules, layers, strict=True)]
    return Advice(
        kind=rewrite.kind,
        action=action,
        layers=tuple(layer.name for layer in layers),
        modules=tuple(dict.fromkeys(places)) if any(modules) else (),
        profile=after.profile,
        latency_ms=new.latency_ms,
        gain_ms=gain_ms,
        gain_percent=100 * gain_ms / old.latency_ms,
        affects_accuracy=rewrite.affects_accuracy,
        doubts=tuple(_doubts(old, new, shares_profile=rewrite.kind != "target")),
    )


def _doubts(old: Prediction, new: Prediction, shares_profile: bool) -> Iterator[str]:
    """On one profile, the errors of the kernels that both models have cancel."""
    gone, added = old.kernels, new.kernels
    if shares_profile:
        gone, added = _only_in(old, new), _only_in(new, old)
    gain_ms = old.latency_ms - new.latency_ms
    if gain_ms < hypot(
        _total_ms(gone) * (1 - 1 / _factor(old)), _total_ms(added) * (_factor(new) - 1)
    ):
        yield _WITHIN_UNCERTAINTY
    unmeasured = [kernel for kernel in (*gone, *added) if kernel.estimated or kernel.by_roofline]
    if _total_ms(unmeasured) > _NOTABLE_SHARE * gain_ms and unmeasured:
        types = dict.fromkeys(x.type for x in sorted(unmeasured, key=lambda x: -x.latency_ms))
        yield f"It rests on kernels that were not measured: {some_of(list(types), 3)}."
    if old.is_lower_bound or new.is_lower_bound:
        yield "Some of the model's work cannot be counted, so both times are lower bounds."
    if not (old.measured and new.measured):
        yield "It rests on a profile that is an estimate."


def _only_in(one: Prediction, other: Prediction) -> tuple[KernelTime, ...]:
    def key(kernel: KernelTime) -> object:
        return kernel.type.partition("+")[0], kernel.macs, kernel.output_shapes

    unmatched, found = Counter(map(key, other.kernels)), []
    for kernel in one.kernels:
        unmatched[key(kernel)] -= 1
        if unmatched[key(kernel)] < 0:
            found.append(kernel)
    return tuple(found)


def _total_ms(kernels: Sequence[KernelTime]) -> float:
    return sum(kernel.latency_ms for kernel in kernels)


def _factor(prediction: Prediction) -> float:
    """How far off its measured kernels may be, either way.

    That is the narrower side of the best time's interval, because a busy device slows both models,
    and unmeasured kernels are a doubt of their own.
    """
    time_ms = prediction.best_ms or prediction.latency_ms
    low, high = prediction.intervals_ms.get("best", prediction.interval_ms)
    return min(time_ms / low, high / time_ms)
