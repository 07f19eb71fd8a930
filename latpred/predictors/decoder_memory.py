"""The peak memory of a process that reads a prompt and then adds tokens, in ONNX Runtime.

The factors describe that runtime's allocator, and were read from its processes on x86 Linux.
"""

from collections.abc import Sequence
from dataclasses import replace

from latpred.fusion.kernel import Kernel
from latpred.graph.operators import operator_of
from latpred.graph.structure import Graph
from latpred.predictors.decoder_kernels import attention_scores
from latpred.predictors.memory import MemoryModel, MemorySplit, MemoryTerms, memory_terms

_PACKED = 1.2  # integer weights are laid out anew, with a sum for each block
_ARENA = 1.08  # blocks are rounded up, and a growing cache leaves gaps
_UNREUSED = 0.2  # of the smaller phase's memory, which does not fit the larger one's free blocks
_SCORE_BYTES = 4
# For a profile that measured no memory. Beside a language model's weights, it matters little.
USUAL_PROCESS = MemoryModel(
    MemoryTerms(58e6, 0, 2.8, 1.6, 0.3, 0), MemoryTerms(56e6, 55e3, 2.6, 1.25, 0, 0.85), networks=0
)


def decoder_memory(
    prompt: Sequence[Kernel],
    token: Sequence[Kernel],
    prompt_graph: Graph,
    model: MemoryModel,
    is_embedded: bool = False,
) -> MemorySplit:
    """Of the whole model's kernels in each phase, or of a stage's.

    Weights in a file of their own are mapped, which costs less than ones that are `is_embedded`.
    """
    assert prompt_graph.step is not None
    sizes, folded = memory_terms(prompt), {x for y in prompt_graph.folded for x in y.outputs}
    held = {
        weight: weight.size_bytes * (1 if weight.dtype.startswith("float") else _PACKED)
        for kernel in prompt
        for layer in kernel.layers
        for weight in layer.weights
        if is_embedded or weight in folded or not operator_of(layer.op).looks_up
    }
    scores = max((attention_scores(x, prompt_graph.step) for x in prompt), default=0)
    phases = sizes.live_bytes + _SCORE_BYTES * scores, memory_terms(token).live_bytes
    running = MemorySplit(
        model.running.split(sizes).runtime_bytes,
        round(sum(held.values())),
        round(_ARENA * max(phases) + _UNREUSED * min(phases)),
    )
    if is_embedded:
        loading = model.loading.split(sizes)
    else:  # each weight is mapped until its packed copy is made
        mapped = round(running.weight_bytes + max(held.values(), default=0))
        loading = replace(running, weight_bytes=mapped, activation_bytes=0)
    return max(running, loading, key=lambda split: split.peak_bytes)
