"""Moves a language model's cuts away from the memory limits, where that costs almost nothing."""

import time

from latpred.placement.conversation import Conversation
from latpred.placement.conversation_memory import peaks_of, within_decoder_peaks
from latpred.placement.solvers.choice import attempt
from latpred.placement.solvers.search import Search

_SHARES = (0.8, 0.85, 0.9, 0.95)  # of each limit on the peak, the safest first
_MOST_LOSS = 0.03


def with_headroom(chosen: Search, conversation: Conversation, end: float) -> Search:
    """A search fills the fastest host to the brim, but a predicted peak may be too low."""
    problem, memories = chosen.problem, conversation.memories
    peaks = peaks_of(problem, chosen.placement_of(chosen.best), memories)
    fullest = max((peak / memories[x].limit_bytes for x, peak in peaks.items()), default=0)
    for index, share in enumerate(_SHARES):
        if share >= fullest or not chosen.cuts or (left_s := end - time.monotonic()) <= 0:
            break
        tighter = within_decoder_peaks(problem, memories, conversation.limits_bytes, share)
        seconds = left_s / (len(_SHARES) - index)
        search = attempt(tighter, chosen.objective, chosen.cuts, seconds, "auto")
        if search.value <= chosen.value * (1 + _MOST_LOSS):
            return search
    return chosen
