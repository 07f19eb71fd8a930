"""A language model's text: its tokenizer, its chat template and its end tokens."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from latpred.errors import ModelError, UsageError, cause_of, quoting
from latpred.files import read_within

_TOKENIZER, _TEMPLATE = "tokenizer.json", "chat_template.jinja"
_MOST_BYTES, _MOST_ADDED_CHARACTERS = 200_000_000, 1_000_000
_OLDER_TOKENIZERS = ("tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")
_SAVE_AGAIN = "`AutoTokenizer.from_pretrained(NAME).save_pretrained(FOLDER)` in transformers"
_UNFINISHED = "\ufffd"  # what a tokenizer makes of a character's first bytes
_LEAD_TOKENS = 4  # how a token is written may depend on those before it
_GENERATION_TAG = re.compile(
    r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})"
)  # it matters in training


class Chat:
    def __init__(self, folder: Path | None, model_name: str) -> None:
        """Read the files beside a model. Some repositories keep the model in `onnx/`."""
        places = [folder, *[folder.parent] * (folder.name == "onnx")] if folder else []
        if (found := next((x for x in places if (x / _TOKENIZER).is_file()), None)) is None:
            raise ModelError(f"{model_name} has no {_TOKENIZER}, {_how_to_get_one(places)}")
        self._folder = found
        if not isinstance(self._settings(_TOKENIZER).get("model"), dict):
            cause = "it is empty, or describes no tokenizer"
            raise self._unreadable(_TOKENIZER, cause)
        with self._tokenizing():
            self._tokenizer = _tokenizer_of(self._read(_TOKENIZER))
        config = self._settings("tokenizer_config.json")
        named = self._settings("special_tokens_map.json") | config
        texts = {key: x.get("content") if isinstance(x, dict) else x for key, x in named.items()}
        self._special = {
            key: x for key, x in texts.items() if key.endswith("_token") and isinstance(x, str)
        }
        self._template = self._read(_TEMPLATE) or _default_template(config.get("chat_template"))
        self.end_tokens = frozenset(self._end_tokens())

    def encode(self, prompt: str) -> list[int]:
        """As a user's first message, or as plain text if the model has no template."""
        text = self._rendered(self._template, prompt) if self._template else prompt
        try:
            text.encode()
        except UnicodeError:
            raise UsageError("The prompt has bytes that are no text. Give it in UTF-8.") from None
        # A template writes the special tokens itself.
        with self._tokenizing():
            tokens = self._tokenizer.encode(text, add_special_tokens=not self._template).ids
        if not tokens:
            raise UsageError("The prompt has no tokens. Give --prompt some text.")
        return list(tokens)

    def decode(self, tokens: Sequence[int]) -> str:
        """Without special tokens."""
        with self._tokenizing():
            return str(self._tokenizer.decode(list(tokens), skip_special_tokens=True))

    def text_after(self, prompt: Sequence[int]) -> "TextStream":
        """Plain text goes on from its prompt, and a reply begins anew."""
        return TextStream(self.decode, [] if self._template else prompt[-_LEAD_TOKENS:])

    @contextmanager
    def _tokenizing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library has no type of its own
            remedy = (
                f"The library tokenizers cannot use {self._folder / _TOKENIZER}. Upgrade that "
                f"library, or write the file again with {_SAVE_AGAIN}."
            )
            raise ModelError(quoting(remedy, "tokenizers", error)) from None

    def _read(self, name: str) -> str:
        path = self._folder / name
        try:
            data = read_within(path, _MOST_BYTES) if path.is_file() else b""
            text = data.decode(json.detect_encoding(data))
        except (OSError, ValueError) as error:
            raise self._unreadable(name, cause_of(error, "it is not text")) from None
        if text.startswith("version https://git-lfs"):
            raise ModelError(f"{path} is a Git LFS pointer, not the file. Run `git lfs pull`.")
        return text

    def _settings(self, name: str) -> dict[str, Any]:
        try:
            settings = json.loads(self._read(name) or "{}")
        except (ValueError, RecursionError) as error:
            raise self._unreadable(name, cause_of(error)) from None
        if not isinstance(settings, dict):
            raise self._unreadable(name, "it is no JSON object")
        return settings

    def _unreadable(self, name: str, cause: str) -> ModelError:
        return ModelError(f"{self._folder / name} cannot be read: {cause}. Download it again.")

    def _end_tokens(self) -> Iterator[int]:
        configs = [self._settings(x) for x in ("generation_config.json", "config.json")]
        configs.append(self._settings("genai_config.json").get("model", {}))
        given = [x.get("eos_token_id") for x in configs if isinstance(x, dict)]
        if text := self._special.get("eos_token"):
            given.append(self._tokenizer.token_to_id(text))
        for ids in given:
            yield from (x for x in (ids if isinstance(ids, list) else [ids]) if type(x) is int)

    def _rendered(self, template: str, prompt: str) -> str:
        """With the settings and names that transformers gives a template."""
        from jinja2.ext import loopcontrols
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols]
        )
        jinja.filters["tojson"] = _as_json
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        given = {"messages": [{"role": "user", "content": prompt}], "add_generation_prompt": True}
        text = ""
        try:
            parsed = jinja.from_string(_GENERATION_TAG.sub(_as_plain_block, template))
            for piece in parsed.generate(tools=None, documents=None, **given, **self._special):
                if len(text := text + piece) > len(prompt) + _MOST_ADDED_CHARACTERS:
                    _refuse("it adds over a million characters")
        except Exception as error:  # a template may raise anything
            remedy = (
                f"The chat template in {self._folder} cannot be used. Put a working one in "
                f"{_TEMPLATE}: {{{{ messages[0].content }}}} gives plain text."
            )
            raise ModelError(quoting(remedy, "Jinja", error)) from None
        return text


class TextStream:
    """Turns tokens into text as they come. A character may take several."""

    def __init__(self, decode: Callable[[Sequence[int]], str], lead: Sequence[int]) -> None:
        """Begin after the `lead`, whose text is not given."""
        self._decode, self._lead, self._held = decode, list(lead), list[int]()

    def add(self, token: int) -> str:
        """The whole characters that this token completes."""
        self._held.append(token)
        if not (text := self.rest()) or text.endswith(_UNFINISHED):
            return ""
        self._lead, self._held = self._held, []
        return text

    def rest(self) -> str:
        """What is still held back."""
        return self._decode([*self._lead, *self._held])[len(self._decode(self._lead)) :]


def _how_to_get_one(places: Sequence[Path]) -> str:
    older = (x for x in _OLDER_TOKENIZERS for place in places if (place / x).is_file())
    if name := next(older, None):
        return f"only {name}, which latpred cannot read. Convert it with {_SAVE_AGAIN}."
    return (
        f"so text cannot be turned into tokens. Copy {_TOKENIZER} and tokenizer_config.json from "
        f"the model's repository into {places[0] if places else 'the folder of its file'}."
    )


def _tokenizer_of(described: str) -> Any:
    """One that neither pads nor truncates. Version 1 changed how, and transformers needs 0."""
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_str(described)
    if hasattr(tokenizer, "compile"):
        tokenizer.padding = tokenizer.truncation = None
        return tokenizer.compile()
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


def _default_template(given: object) -> str:
    if isinstance(given, list):
        named = (x for x in given if isinstance(x, dict) and x.get("name") == "default")
        given = next(named, {}).get("template")
    return given if isinstance(given, str) else ""


def _as_plain_block(tag: re.Match[str]) -> str:
    return f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}"


def _as_json(value: Any, ensure_ascii: bool = False, **layout: Any) -> str:
    """Jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
