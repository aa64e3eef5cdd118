"""`/v1/completions`."""

from itertools import accumulate
from typing import Any, Literal

from starlette.responses import Response

from routetune.serving import fields
from routetune.serving.endpoint import Events
from routetune.serving.exchange import Exchange
from routetune.serving.openai.generating import Asked, Completion, Form, Piece, Rivals

_DEFAULT_TOKENS = 16  # The protocol's.


class _Asked(Asked, kw_only=True):
    prompt: str | list[str | int | list[int]]
    logprobs: Rivals | None = None
    best_of: Literal[1] | None = None
    echo: bool | None = None
    suffix: str | None = None


class _Plain(Form):
    call = "complete"
    prompt_field = "prompt"
    id_prefix = "cmpl"
    kind = chunk_kind = "text_completion"

    def choice(self, piece: Piece, *, is_chunk: bool) -> dict[str, Any]:
        return {"text": piece.text}

    def logprobs(self, piece: Piece) -> object:
        tokens = [each.text for each in piece.logprobs]
        return {
            "tokens": tokens,
            "token_logprobs": [each.logprob for each in piece.logprobs],
            # Of tokens with one text, the likeliest is written last, and so is kept.
            "top_logprobs": [
                {r.text: r.logprob for r in each.top[::-1]} for each in piece.logprobs
            ],
            "text_offset": list(accumulate(map(len, tokens), initial=piece.offset))[:-1],
        }


async def answer(exchange: Exchange) -> Response | Events:
    """Continue each text as it is written, or each list of the model's own token ids."""
    asked = exchange.json(_Asked)
    fields.require_unset(asked, "echo", "suffix")
    is_one = isinstance(asked.prompt, str) or any(isinstance(each, int) for each in asked.prompt)
    prompts = [asked.prompt] if is_one else asked.prompt
    completion = Completion(exchange, _Plain(), asked, asked.logprobs)
    return await completion.answer(prompts, asked.max_tokens or _DEFAULT_TOKENS)
