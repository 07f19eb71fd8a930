"""Two versions of a model, predicted side by side."""

from dataclasses import dataclass, replace
from typing import Any

from latpred.errors import UsageError
from latpred.loading.decoders import token_step
from latpred.loading.models import Model
from latpred.predictors.statistic import Statistic
from latpred.profiles.changes import LayerChange, changes_between
from latpred.profiles.limits import GateLimits, LimitCheck, all_met
from latpred.profiles.prediction import Prediction


@dataclass(frozen=True, repr=False)
class ModelComparison:
    """For language models it is about the prompt, and `token_step` about one more token."""

    old: Prediction
    new: Prediction
    changes: tuple[LayerChange, ...]  # the largest first
    limits: tuple[LimitCheck, ...] = ()
    warnings: tuple[str, ...] = ()
    token_step: "ModelComparison | None" = None

    @property
    def old_ms(self) -> float:
        return self.old.latency_ms

    @property
    def new_ms(self) -> float:
        return self.new.latency_ms

    @property
    def ratio(self) -> float:
        """Above 1 if the new model is slower."""
        return self.new_ms / self.old_ms

    @property
    def statistic(self) -> Statistic:
        return self.new.statistic

    @property
    def within_limits(self) -> bool:
        """False also if a limit cannot be judged."""
        return all_met(self.limits)

    def __repr__(self) -> str:
        times = f"{self.old_ms:.4g} ms to {self.new_ms:.4g} ms"
        estimate = "" if self.old.measured and self.new.measured else ", an estimate"
        return f"<ModelComparison: {times}, {len(self.changes)} changes{estimate}>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "old_ms": self.old_ms,
            "new_ms": self.new_ms,
            "ratio": self.ratio,
            "statistic": self.statistic,
            "changes": [change.to_dict() for change in self.changes],
            "limits": [check.to_dict() for check in self.limits],
            "within_limits": self.within_limits,
            "warnings": list(self.warnings),
            "token_step": self.token_step and self.token_step.to_dict(),
            "old": self.old.to_dict(),
            "new": self.new.to_dict(),
        }


def compare_models(
    models: tuple[Model, Model], predictions: tuple[Prediction, Prediction], limits: GateLimits
) -> ModelComparison:
    (first, second), (old, new) = models, predictions
    if (old.token_step is None) != (new.token_step is None):
        decoder, other = (old, new) if old.token_step else (new, old)
        raise UsageError(
            f"{decoder.model} is a language model, and {other.model} is not. Compare two of a "
            "kind, or give --shape to take an exported language model as one plain run."
        )
    if old.statistic != new.statistic:
        raise UsageError(
            f"The two models' profiles do not both know the {old.statistic} and the "
            f"{new.statistic}. Choose one profile with --runtime, or give --statistic best."
        )
    found = ModelComparison(
        old,
        new,
        changes_between((first.graph, second.graph), predictions),
        (*limits.check_slowdown(old, new), *limits.check(new)),
        _warnings(models, old, new),
    )
    if old.token_step is None or new.token_step is None:
        return found
    steps = old.token_step, new.token_step
    changes = changes_between((token_step(first).graph, token_step(second).graph), steps)
    return replace(found, token_step=ModelComparison(*steps, changes))


def _warnings(models: tuple[Model, Model], old: Prediction, new: Prediction) -> tuple[str, ...]:
    """Each prediction's, once, after any about the comparison itself."""
    texts = []
    if old.profile != new.profile:
        texts.append(
            f"The old model is predicted for {old.profile}, and the new one for {new.profile}. "
            "Give --runtime to compare them on one runtime."
        )
    elif models[0].graph.dialect is not models[1].graph.dialect:
        texts.append("The two files are in different formats, so some changes are only of form.")
    shared = {*old.warnings} & {*new.warnings}
    for subject, prediction in (("For the new model: ", new), ("For the old model: ", old)):
        texts += [text if text in shared else subject + text for text in prediction.warnings]
    return tuple(dict.fromkeys(texts))
