"""Advice in words, for the terminal and the page."""

from collections.abc import Sequence

from latpred.errors import Lines, shortened, some_of
from latpred.profiles.advice.item import Advice
from latpred.profiles.advice.pricing import LEAST_GAIN_PERCENT
from latpred.profiles.prediction import Prediction
from latpred.report.terminal import milliseconds, say

_MOST_NAMED, _LONGEST_NAME = 3, 60


def advice_details(item: Advice) -> list[str]:
    """Where the change is, and what is in doubt."""
    names = [shortened(name, _LONGEST_NAME) for name in item.modules or item.layers]
    places = [f"In {some_of(names, _MOST_NAMED)}."] if names else []
    return [*places, *([f"Uncertain: {' '.join(item.doubts)}"] if item.doubts else [])]


def advice_notes(prediction: Prediction) -> list[str]:
    """What follows the list."""
    if prediction.advice:
        notes = ["Each gain is a second prediction, with that change alone. Gains do not add up."]
        notes += ["latpred predicts no accuracy: that is yours to check after a change."]
    else:
        notes = [f"No change that latpred tried clearly saves {LEAST_GAIN_PERCENT}% or more."]
    if prediction.token_step and all(x.kind != "precision" for x in prediction.advice or ()):
        notes += ["Other precisions are priced for a language model's config.json or zoo name."]
    return notes


def show_advice(predictions: Sequence[Prediction]) -> None:
    """For those that were asked for it."""
    for prediction in predictions:
        if prediction.advice is None:
            continue
        time = f"{milliseconds((prediction.token_step or prediction).latency_ms)} ms"
        time += " a token" * bool(prediction.token_step)
        where = f" on {prediction.profile}" * (len({x.profile for x in predictions}) > 1)
        say(f"\nAdvice for {prediction.model}{where}, now {time}", "bold")
        for number, item in enumerate(prediction.advice, 1):
            gain = f"Saves {item.gain_percent:.0f}%, to {milliseconds(item.latency_ms)} ms."
            say(Lines(f"{gain} {item.action}", *advice_details(item)), label=f"{number}. ")
        for text in advice_notes(prediction):
            say(text, "dim")
