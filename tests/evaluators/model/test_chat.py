"""A chat template becomes the text around one message."""

import json

import pytest

from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import chat

TURNS = """{{ bos_token }}{% for message in messages %}
  {% if message.role == 'assistant' %}{% generation %}!{% endgeneration %}{% endif %}
[{{ message.role }}]{{ message.content FILTER }}{% endfor %}
{% if add_generation_prompt %}[assistant]{% endif %}"""


def read(folder, template, **stated):
    stated = {"bos_token": {"content": "<s>"}, "chat_template": template, **stated}
    (folder / "tokenizer_config.json").write_text(json.dumps(stated), "utf-8-sig")
    return chat.read(folder / "model.onnx")


@pytest.mark.parametrize(("written", "kept"), [("", " {{ 1 }} "), ("| trim", "{{ 1 }}")])
def test_a_message_stays_text(tmp_path, written, kept):
    found = read(tmp_path, TURNS.replace("FILTER", written))
    assert found.prompt(" {{ 1 }} ") == f"<s>[user]{kept}[assistant]"


def test_where_a_template_may_be(tmp_path):
    assert chat.read(tmp_path / "model.onnx") is None
    assert read(tmp_path, None) is None
    named = [
        {"name": name, "template": name + "{{ messages[0].content }}"}
        for name in ("rag", "default")
    ]
    assert read(tmp_path, named).before == "default"
    (tmp_path / "chat_template.jinja").write_text("file{{ messages[0].content }}")
    assert read(tmp_path, named).before == "file"


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('It wants a system message') }}", "wants a system"),
        ("{% for", "cannot be used"),
        ("no message", "once"),
    ],
)
def test_a_template_that_cannot_be_used(tmp_path, template, cause):
    with pytest.raises(ModelError, match=cause):
        read(tmp_path, template)
