"""A language model's products and attention, which get predictors of their own for each phase."""

from latpred.fusion.kernel import Kernel
from latpred.graph.decoding import DecoderStep
from latpred.graph.operators import operator_of
from latpred.graph.traits import Category
from latpred.predictors.columns import Features, Terms


def has_own_predictor(kernel: Kernel, step: DecoderStep) -> bool:
    main = kernel.main
    if main is None or operator_of(main.op).category is not Category.MATRIX_PRODUCT:
        return False
    return bool(main.weights) or _head_size(kernel, step) is not None


def decoder_columns(
    kernel: Kernel, step: DecoderStep, usual: Terms, features: Features
) -> tuple[Terms, Features]:
    """Few terms, so that they hold for models far larger than any that was profiled."""
    terms = Terms(1, usual.macs, usual.activation_bytes, usual.weight_bytes, usual.output_bytes)
    features = features._replace(rows=step.new_tokens, columns=step.context_tokens)
    if (size := _head_size(kernel, step)) is not None:
        # Its only weights are tables of angles, hardly read. The scores take their column.
        terms = terms._replace(weight_bytes=attention_scores(kernel, step))
        return terms, features._replace(channels=size, weight_bytes=0, macs_per_byte=0)
    depth, width = kernel.source.shape[-1], kernel.outputs[0].shape[-1]
    sizes = {"channels": depth, "channels_per_group": depth, "out_channels_per_group": width}
    return terms, features._replace(**sizes)


def attention_scores(kernel: Kernel, step: DecoderStep) -> int:
    """One for each head, query and key. A kernel that does not attend to the cache has none."""
    size = _head_size(kernel, step)
    return kernel.macs // (2 * size) if size and has_own_predictor(kernel, step) else 0


def _head_size(kernel: Kernel, step: DecoderStep) -> int | None:
    """None unless it reads the cache."""
    pasts = {cache.past for cache in step.caches}
    return next((tensor.shape[-1] for tensor in kernel.inputs if tensor.name in pasts), None)
