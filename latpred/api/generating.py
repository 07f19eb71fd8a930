"""Generating text with a language model that is split across a cluster."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import cache

from latpred.api.arguments import HostRules, constraints_of
from latpred.api.splitting import PlanLike, saved_plan
from latpred.device.load_reading import read_live_load
from latpred.errors import ClusterError, ModelError, UsageError
from latpred.files import FilePath, path_of
from latpred.formats.options import MOST_TOKENS, InputOptions
from latpred.graph.decoding import ONE_RUN, NoDecoderError
from latpred.loading.decoders import at_step
from latpred.loading.models import Model, ModelLike, load_model, no_decoder_among
from latpred.pipeline.coordinator import Event
from latpred.pipeline.frames.inputs import FrameReader
from latpred.pipeline.saved_plans import as_planned, check_same_model
from latpred.pipeline.text.chat import Chat
from latpred.pipeline.text.generating import DecoderPipeline, NewToken
from latpred.pipeline.text.generation import Generation, generation_of
from latpred.placement.building import BuiltProblem, build_problem
from latpred.placement.io.cluster_file import read_cluster
from latpred.placement.planner import Goal, make_plan
from latpred.quantities import parse_duration, whole_number

USUAL_TOKENS = 256
_PLANNERS_FLAGS = "--context-tokens or --prompt-tokens"  # which this command lacks
_EXPORT = "`python -m onnxruntime_genai.models.builder -m NAME -o FOLDER -p int4 -e cpu`"


def generate(
    model: "ModelLike",
    cluster: FilePath,
    prompt: str,
    *,
    max_tokens: int | None = None,
    plan: PlanLike | None = None,
    pin: HostRules = None,
    forbid: HostRules = None,
    keep_input: bool = False,
    emulate_links: bool = False,
    timeout: str | float = "10s",
    on_text: Callable[[str], object] | None = None,
    on_event: Callable[[Event], None] | None = None,
) -> Generation:
    """Run a language model across a cluster's workers, taking the likeliest token each time.

    Args:
        model: An ONNX decoder or its folder, with its weights and its `tokenizer.json`.
        cluster: A cluster file.
        prompt: The user's message. A model without a chat template continues it as plain text.
        max_tokens: The most new tokens. The default is 256, or what the model's context allows.
        plan: A `Plan`, its `to_dict()`, or a file of that. It brings its own constraints. Without
            one, it plans for this prompt and `max_tokens` more.
        pin: The host that layers must run on, by a pattern of their names.
        forbid: The hosts that layers must not run on, by a pattern of their names.
        keep_input: Whether the tokens, and all that they could be copied from, stay on the source.
        emulate_links: Whether to hold local workers to the cluster file's bandwidths and delays.
        timeout: How long a worker may be silent before it counts as lost.
        on_text: Called with each piece of the text as it comes, in whole characters.
        on_event: Called, from another thread, with each loss, restart and switch of plan.
            Before the workers start, it also gets each warning about a host's memory.

    Returns:
        The text and its tokens, and the predicted figures beside the measured ones.

    Raises:
        ModelError: It is no decoder, lacks its weights or tokenizer, or has too short a context.
        ClusterError: No plan meets the constraints, or a host in the plan cannot run a stage.
        DeviceError: A worker that the plan needs cannot be started, or is too old.
        RunError: A needed host did not come back. `frames_done` counts the tokens until then.
    """
    if not isinstance(prompt, str):
        raise UsageError("Give the prompt as a string.")
    if max_tokens is not None:
        whole_number(max_tokens, "--max-tokens", MOST_TOKENS)
    if plan is not None and (pin or forbid or keep_input):
        raise UsageError("A plan has its own constraints. Leave out either those, or --plan.")
    patience_s = max(parse_duration(timeout, "--timeout"), 1)
    hosts = read_cluster(path_of(cluster, "cluster"))
    saved = None if plan is None else saved_plan(plan)
    constraints = saved.constraints if saved else constraints_of(pin, forbid, keep_input)
    loaded = _runnable_decoder(model)
    chat = Chat(loaded.folder, loaded.name)
    most = _new_tokens(loaded, len(tokens := chat.encode(prompt)), max_tokens)
    loaded = at_step(loaded, len(tokens), 0)
    statistic = saved.statistic if saved and saved.statistic != "mean" else None

    @cache
    def built_at(context: int) -> BuiltProblem:
        context = max(context, len(tokens) + 1)
        options = replace(loaded.options, prompt_tokens=len(tokens), context_tokens=context)
        sized = replace(loaded, options=options)
        return build_problem(sized, hosts, constraints, "kernel", read_live_load, statistic)

    goal = Goal(max_cuts=constraints.max_cuts)
    if saved:
        check_same_model(saved, loaded.sha256())
    try:
        built = built_at(len(tokens) + most - 1)  # the last token is never read
        built, first = as_planned(built, saved) if saved else (built, make_plan(built, goal))
    except ClusterError as error:
        if _PLANNERS_FLAGS not in str(error):
            raise
        raise ClusterError(str(error).replace(_PLANNERS_FLAGS, "--max-tokens or prompt")) from None
    with DecoderPipeline(
        built,
        first,
        hosts,
        goal,
        FrameReader([], hosts.preprocessing),  # the tokens are its only frames
        notes=(),
        adapts=False,
        patience_s=patience_s,
        on_event=on_event or (lambda _: None),
        emulate_links=bool(emulate_links),
        checks_speed=True,
    ) as pipeline:
        new, text = _write(pipeline, chat, tokens, most, on_text or (lambda _: None))
        return generation_of(pipeline, new, text, new[-1].token in chat.end_tokens, built_at)


def _write(
    pipeline: DecoderPipeline,
    chat: Chat,
    prompt: list[int],
    most: int,
    on_text: Callable[[str], object],
) -> tuple[list[NewToken], str]:
    stream, new, pieces = chat.text_after(prompt), list[NewToken](), list[str]()

    def show(piece: str) -> None:
        if piece:
            pieces.append(piece)
            on_text(piece)

    pipeline.warm_up(prompt[0])
    with closing(pipeline.tokens_after(prompt, most, chat.end_tokens)) as coming:
        for one in coming:
            new.append(one)
            show("" if one.token in chat.end_tokens else stream.add(one.token))
    show(stream.rest())
    return new, "".join(pieces)


def _runnable_decoder(model: "ModelLike") -> Model:
    try:
        loaded = load_model(model, options := InputOptions(prompt_tokens=1, context_tokens=2))
    except ModelError as error:
        if not isinstance(error.__cause__ or error, NoDecoderError):
            raise
        plain = (
            "It is no language model with a key-value cache, so it cannot generate text. Export "
            f"one with {_EXPORT}, or run this one with `latpred run`."
        )
        text = str(error).replace(no_decoder_among(options), plain)
        raise ModelError(text.removesuffix(f" {ONE_RUN}")) from None
    if loaded.original is None:
        raise ModelError(
            f"{loaded.name} describes a model but has no weights, so it cannot generate text. "
            f"Export the model with {_EXPORT}, and name that folder."
        )
    return loaded


def _new_tokens(model: Model, prompt_tokens: int, asked: int | None) -> int:
    assert model.graph.step is not None
    limit = model.graph.step.most_tokens or MOST_TOKENS
    if (room := limit - prompt_tokens) < (asked or 1):
        remedy = f"Give --max-tokens {room} or less" if room > 0 else "Shorten the prompt"
        raise ModelError(
            f"The prompt's {prompt_tokens} tokens and {asked or 1} new one(s) are past the limit "
            f"of {model.name}, a context of {limit} tokens. {remedy}, or choose a model with a "
            "longer context."
        )
    return asked or min(USUAL_TOKENS, room)
