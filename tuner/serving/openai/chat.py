"""`/v1/chat/completions`."""

from typing import Any, Literal

import msgspec
from starlette.responses import Response

from routetune.evaluators.tasks.generate.answers import Logprob
from routetune.serving import fields
from routetune.serving.endpoint import Events
from routetune.serving.exchange import Exchange
from routetune.serving.fields import Count, Fields
from routetune.serving.openai.generating import Asked, Completion, Form, Piece, Rivals
from routetune.serving.refusals import bad_field

_LEAST_LOGPROB = -9999.0  # The protocol's stand-in for minus infinity, which JSON lacks.


class _Part(Fields):
    type: Literal["text"]
    text: str


class _Message(Fields):
    """Clients send a reply back with the empty fields that their own class gave it."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[_Part]
    refusal: None = None
    audio: None = None
    function_call: None = None
    parsed: None = None
    annotations: list[Any] | None = None
    tool_calls: list[Any] | None = None


class _ResponseFormat(Fields):
    type: Literal["text"]


class _Asked(Asked, kw_only=True):
    messages: list[_Message]
    max_completion_tokens: Count | None = None
    logprobs: bool | None = None
    top_logprobs: Rivals | None = None
    response_format: _ResponseFormat | None = None
    modalities: list[Literal["text"]] | None = None
    tool_choice: Literal["none", "auto"] | None = None
    tools: list[Any] | None = None
    store: bool | None = None


class _Chat(Form):
    call = "chat"
    prompt_field = "messages"
    id_prefix = "chatcmpl"
    kind = "chat.completion"
    chunk_kind = "chat.completion.chunk"

    def choice(self, piece: Piece, *, is_chunk: bool) -> dict[str, Any]:
        role = {"role": "assistant"} if piece.is_first else {}
        return {"delta" if is_chunk else "message": {**role, "content": piece.text}}

    def logprobs(self, piece: Piece) -> object:
        content = [
            {**_scored(each), "top_logprobs": list(map(_scored, each.top))}
            for each in piece.logprobs
        ]
        return {"content": content}


async def answer(exchange: Exchange) -> Response | Events:
    """The model's replies to a conversation."""
    asked = exchange.json(_Asked)
    exchange.limits.require_items("messages", asked.messages)
    fields.require_unset(asked, "tools", "store")
    if asked.top_logprobs and not asked.logprobs:
        raise bad_field("top_logprobs", "needs logprobs to be true.")
    most = asked.max_completion_tokens or asked.max_tokens
    if asked.max_tokens not in (None, most):
        raise bad_field("max_tokens", "differs from max_completion_tokens. Send one of them.")
    messages = [_plain(number, each) for number, each in enumerate(asked.messages)]
    rivals = (asked.top_logprobs or 0) if asked.logprobs else None
    return await Completion(exchange, _Chat(), asked, rivals).answer([messages], most)


def _plain(number: int, message: _Message) -> dict[str, Any]:
    fields.require_unset(message, "annotations", "tool_calls", within=f"messages[{number}].")
    return {"role": message.role, "content": msgspec.to_builtins(message.content)}


def _scored(each: Logprob) -> dict[str, Any]:
    """A token that is part of a character has no bytes that we know."""
    is_whole = "\N{REPLACEMENT CHARACTER}" not in each.text
    return {
        "token": each.text,
        "logprob": max(each.logprob, _LEAST_LOGPROB),
        "bytes": list(each.text.encode()) if is_whole else None,
    }
