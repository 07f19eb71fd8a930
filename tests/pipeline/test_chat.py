"""Prompts into tokens, and tokens into text."""

import pytest

from latpred.errors import ModelError
from latpred.pipeline.text.chat import Chat
from latpred.report.generated_text import LiveText
from tests.pipeline.tiny_decoders import END, save_tokenizer


def chat_of(folder, **config):
    save_tokenizer(folder, **config)
    return Chat(folder, "model")


def test_a_template_gets_what_transformers_gives_it(tmp_path):
    template = (
        "{{ bos_token }}\n  {% for m in messages %}\n{%- generation -%}{{ m.content | tojson }}"
        "{% endgeneration %}{% break %}{% endfor %}{% if add_generation_prompt %}>{% endif %}"
    )
    named = [{"name": "tools", "template": "no"}, {"name": "default", "template": template}]
    chat = chat_of(tmp_path, chat_template=named, bos_token={"content": "<s>"}, eos_token="</s>")
    assert chat.encode("<é {{ 1 }}") == [256, *'\n"<é {{ 1 }}">'.encode()]
    assert chat.end_tokens == {END}
    (tmp_path / "chat_template.jinja").write_text("own")
    assert Chat(tmp_path, "model").encode("x") == list(b"own")


@pytest.mark.parametrize(
    "template", ["{{ raise_exception('no') }}", "{% if %}", "{{ messages.append(1) }}"]
)
def test_a_bad_template_is_refused(template, tmp_path):
    with pytest.raises(ModelError, match=r"Put a working one in chat_template\.jinja"):
        chat_of(tmp_path, chat_template=template).encode("x")


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json", "config.json"])
def test_a_damaged_file_is_named(name, tmp_path):
    save_tokenizer(tmp_path)
    (tmp_path / name).write_text("[1,")
    with pytest.raises(ModelError, match=f"{name} cannot be read.* Download it again"):
        Chat(tmp_path, "model")


def test_text_comes_in_whole_characters(tmp_path):
    stream = chat_of(tmp_path).text_after(list("é".encode()))
    pieces = [stream.add(x) for x in [*"a€".encode(), 256, *b" b"]]
    assert (pieces, stream.rest()) == (["a", "", "", "€", "", " ", "b"], "")


def test_control_codes_do_not_reach_the_terminal(capsys):
    (live := LiveText()).show_text("a\x1b[2J\r\x9b\u202e\tb\n👩\u200d🔬")
    live.close()
    assert capsys.readouterr().out == "a\\x1b[2J\\r\\x9b\\u202e\tb\n👩\u200d🔬\n"


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0", "git lfs pull"),
        (b"", "is empty"),
        (b'{"eos_token": "</s>"}', "describes no tokenizer"),
        (b'{"model": {"type": "BP', "breaks off .* line 1"),
        (b"\x0a\x0e\xff\x8c", "it is not text"),
        (b'{"model": {"type": "Newer"}}', "Upgrade that library"),
    ],
)
def test_a_bad_tokenizer_gets_its_own_remedy(data, words, tmp_path):
    (tmp_path / "tokenizer.json").write_bytes(data)
    with pytest.raises(ModelError, match=words):
        Chat(tmp_path, "model")


def test_an_older_tokenizer_is_to_be_converted(tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(b"\x0a\x0e")
    with pytest.raises(ModelError, match=r"only tokenizer\.model.*save_pretrained"):
        Chat(tmp_path, "model")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_an_editor_saved_are_read(encoding, tmp_path):
    save_tokenizer(tmp_path)
    (tmp_path / "chat_template.jinja").write_text("own")
    for path in tmp_path.glob("*.j*"):
        path.write_text(path.read_text(), encoding)
    assert Chat(tmp_path, "model").encode("x") == list(b"own")
