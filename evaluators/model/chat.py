"""Reads an instruct model's chat template as the plain text around one message.

The template is rendered once, in Jinja's sandbox, while the model is inspected. A bundle carries
only the result.
"""

import json
from datetime import date
from pathlib import Path
from typing import Any

import webencodings
from jinja2.ext import Extension
from jinja2.nodes import Node
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model import companions
from routetune.evaluators.model.specs import ChatFormat

TEMPLATE, TOKENIZER_CONFIGURATION = "chat_template.jinja", "tokenizer_config.json"
_MESSAGE = "routetune\N{PILCROW SIGN}message"
_DATE = date(2025, 1, 1)


def read(model: Path) -> ChatFormat | None:
    """The format that the files beside the model give, if they have a template."""
    configuration = companions.find(model, TOKENIZER_CONFIGURATION)
    path = companions.find(model, TEMPLATE) or configuration
    if path is None:
        return None
    try:
        stated = json.loads(_text(configuration)) if configuration else {}
        template = _text(path) if path.name == TEMPLATE else _default(stated.get("chat_template"))
        return _format(template, _special_tokens(stated)) if template else None
    except Exception as error:  # A template can raise whatever its expressions do.
        raise ModelError(
            f"The chat template in {path} cannot be used: {first_line(error)}. Correct it, or "
            "sweep a copy of the model without it and write out your prompts in full."
        ) from None


def _text(path: Path) -> str:
    return str(webencodings.decode(path.read_bytes(), "utf-8")[0])


def _default(stated: Any) -> str | None:
    """A model may have several, by name."""
    if isinstance(stated, list):
        return {each["name"]: each["template"] for each in stated}.get("default")
    return str(stated) if stated else None


def _special_tokens(stated: dict[str, Any]) -> dict[str, Any]:
    tokens = {name: value for name, value in stated.items() if name.endswith("_token") and value}
    return {name: v["content"] if isinstance(v, dict) else v for name, v in tokens.items()}


def _format(template: str, tokens: dict[str, Any]) -> ChatFormat:
    sandbox = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
    )
    # Some templates state the date. A bundle keeps its text for ever, so that is a fixed one.
    functions = {"raise_exception": _refuse, "strftime_now": _DATE.strftime}
    compiled = sandbox.from_string(template, {**functions, **tokens})

    def rendered(message: str) -> str:
        messages = [{"role": "user", "content": message}]
        return compiled.render(messages=messages, add_generation_prompt=True, tools=None)

    plain = rendered(_MESSAGE)
    if plain.count(_MESSAGE) != 1:
        raise ValueError("it does not hold a user's message once, as it was written")
    before, after = plain.split(_MESSAGE)
    return ChatFormat(before, after, strips=rendered(f" {_MESSAGE} ") == plain)


def _refuse(reason: str) -> None:
    raise ValueError(reason)


class _Generation(Extension):
    """Transformers' own tag, which only marks an assistant's turn for training."""

    tags = {"generation"}  # noqa: RUF012  Jinja declares it so.

    def parse(self, parser: Parser) -> list[Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)
