"""A chat template becomes the text around one message."""

import json
from datetime import datetime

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


def test_a_template_has_the_environment_that_transformers_gives_it(tmp_path):
    (tmp_path / "special_tokens_map.json").write_text('{"eos_token": {"content": "</s>"}}')
    template = (
        "{{ {'b': '<é>', 'a': 1} | tojson }} {{ documents is none }} {{ eos_token }} "
        "{{ turn_token }} {{ add_bos_token is defined }} {{ messages[0].content }}"
    )
    found = read(tmp_path, template, extra_special_tokens={"turn_token": "<t>"}, add_bos_token=True)
    assert found.before == '{"b": "<é>", "a": 1} True </s> <t> False '


def test_the_date_is_that_of_each_request(tmp_path):
    found = read(tmp_path, "100% {{ strftime_now('%d.%m.%Y') }} {{ messages[0].content }}")
    assert found.prompt("%Y", datetime(2031, 2, 3)) == "100% 03.02.2031 %Y"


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
        ("{{ messages[0].content | tojson }}", "as it was given"),
        ("{{ strftime_now('%d') | int + 1 }}{{ messages[0].content }}", "or the date"),
    ],
)
def test_a_template_that_cannot_be_used(tmp_path, template, cause):
    with pytest.raises(ModelError, match=cause):
        read(tmp_path, template)
