"""Reads an instruct model's chat template, and renders it in Jinja's sandbox."""

import json
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from routetune.configs.files import decode_text
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model import companions, tokenizer_settings
from routetune.evaluators.model.specs import ChatFormat

_TEMPLATE = "chat_template.jinja"
_MESSAGE = "routetune\N{PILCROW SIGN}message"
# It has what a filter might escape, fold or strip.
_PROBE = ' A "b" <c> & \\ é\r\n\n\td '

Message = Mapping[str, Any]


class Template:
    """A template, in the environment that Transformers gives one."""

    def __init__(self, source: str, tokens: Mapping[str, str]) -> None:
        sandbox = ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=["jinja2.ext.loopcontrols", _Generation],
        )
        sandbox.filters["tojson"] = _to_json
        given = {"tools": None, "documents": None, "add_generation_prompt": True}
        self._compiled = sandbox.from_string(
            source, {"raise_exception": _refuse, **given, **tokens}
        )

    def render(
        self, messages: Sequence[Message], time_as: Callable[[str], str] | None = None
    ) -> str:
        """The conversation, and the start of the assistant's next turn."""
        return self._compiled.render(
            messages=messages, strftime_now=time_as or datetime.now().strftime
        )


def read(model: Path) -> ChatFormat | None:
    """The format that the files beside the model give, if they have a template."""
    path = companions.find(model.parent, _TEMPLATE)
    with companions.reading(model.parent):
        stated = tokenizer_settings.read(model.parent)
    try:
        if path.is_file():
            template = decode_text(path.read_bytes())
        else:
            path = companions.find(model.parent, tokenizer_settings.FILES[0])
            template = _default(stated.get("chat_template", ""))
        return _format(template, tokenizer_settings.special_tokens(stated)) if template else None
    except Exception as error:  # A template can raise whatever its expressions do.
        raise ModelError(
            f"The chat template in {path} cannot be used: {first_line(error)}. Correct it, or "
            "sweep a copy of the model without it and write out your prompts in full."
        ) from None


def _default(stated: Any) -> str:
    """A model may have several, by name."""
    if isinstance(stated, list):
        stated = {each["name"]: each["template"] for each in stated}
    return str(stated.get("default", "") if isinstance(stated, dict) else stated)


def _format(template: str, tokens: dict[str, str]) -> ChatFormat:
    compiled = Template(template, tokens)
    now = datetime.now()

    def rendered(message: str, time_as: Callable[[str], str]) -> str:
        return compiled.render([{"role": "user", "content": message}], time_as)

    around = rendered(_MESSAGE, ChatFormat.time_as).split(_MESSAGE)
    for strips in (False, True) if len(around) == 2 else ():
        found = ChatFormat(around[0], around[1], strips, template, tokens)
        if found.prompt(_PROBE, now) == rendered(_PROBE, now.strftime):
            return found
    raise ValueError("it does not hold a user's message once, or the date, as it was given")


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    """Jinja's own filter sorts the keys, and escapes for HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, **options)


def _refuse(reason: str) -> None:
    raise ValueError(reason)


class _Generation(Extension):
    """Transformers' own tag, which only marks an assistant's turn for training."""

    tags = {"generation"}  # noqa: RUF012  Jinja declares it so.

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
