"""The lengths of a decoder's prompt and context: their defaults, and the model's limit."""

from dataclasses import replace

from latpred.errors import ModelError
from latpred.formats.options import InputOptions

USUAL_PROMPT_TOKENS = 128


def check_context(tokens: int, most_tokens: int | None, flag: str) -> None:
    if most_tokens is not None and tokens > most_tokens:
        raise ModelError(
            f"{flag} {tokens} is past the model's limit of {most_tokens} tokens. Give at most "
            "that, or choose a model with a longer context."
        )


def with_token_counts(
    options: InputOptions, most_tokens: int | None
) -> tuple[InputOptions, tuple[str, ...]]:
    """The options with both counts, and a note on those that were not given."""
    check_context(options.context_tokens or 0, most_tokens, "--context-tokens")
    check_context(options.prompt_tokens or 0, most_tokens, "--prompt-tokens")
    room = options.context_tokens or max((most_tokens or 2**31) - 1, 1)
    prompt = options.prompt_tokens or min(USUAL_PROMPT_TOKENS, room)
    context = options.context_tokens or min(prompt + 1, most_tokens or 2**31)
    taken = {}
    if options.prompt_tokens is None:
        taken["--prompt-tokens"] = f"a prompt of {prompt} tokens"
    if options.context_tokens is None:
        taken["--context-tokens"] = f"a context of {context} tokens"
    note = (
        f"This is for {' and '.join(taken.values())}. {' and '.join(taken)} "
        f"{'set them' if len(taken) > 1 else 'sets it'}."
    )
    return replace(options, prompt_tokens=prompt, context_tokens=context), (note,) * bool(taken)
