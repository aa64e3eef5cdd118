"""What chat and plain completions share: their options, and reading several replies at once."""

import asyncio
import secrets
import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from msgspec import Meta
from starlette.responses import Response

from routetune.configs.errors import InputError
from routetune.evaluators.generation.logprobs import MOST_RIVALS
from routetune.evaluators.tasks.generate.answers import Logprob, Reply
from routetune.serving import fields
from routetune.serving.arrays import to_json
from routetune.serving.endpoint import Events
from routetune.serving.exchange import Exchange, json_response
from routetune.serving.fields import Count, Fields, ModelChoice
from routetune.serving.limits import Room
from routetune.serving.refusals import Refusal, bad_field

Penalty = Annotated[float, Meta(ge=-2, le=2)]
Stop = Annotated[str, Meta(min_length=1, max_length=1000)]
Rivals = Annotated[int, Meta(ge=0, le=MOST_RIVALS)]
_SEEDS = 1 << 64
# A chunk costs the event loop about 80 µs, and a GPU makes tokens faster than that. So a model's
# streams together send only this many, and each chunk holds the tokens that came meanwhile.
_CHUNKS_PER_S = 4000
_SHORTEST_SLEEP_S = 0.001


class _StreamOptions(Fields):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None


class Asked(ModelChoice, kw_only=True):
    """`top_k`, `repetition_penalty` and `truncate` are not OpenAI's."""

    max_tokens: Count | None = None
    n: Annotated[int, Meta(ge=1, le=128)] | None = None
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    top_p: Annotated[float, Meta(gt=0, le=1)] | None = None
    top_k: Count | None = None
    seed: int | None = None
    stop: Stop | Annotated[list[Stop], Meta(max_length=32)] | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    truncate: bool | None = None
    logit_bias: dict[str, float] | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    user: str | None = None


@dataclass(frozen=True)
class Piece:
    """Some of one choice's reply, or all of it."""

    index: int
    text: str
    logprobs: Sequence[Logprob]
    finish_reason: str | None
    is_first: bool = True
    offset: int = 0
    """How many characters the tokens of its earlier pieces have."""


class Form:
    """How one route writes its answers."""

    call: Literal["chat", "complete"]
    prompt_field: str
    id_prefix: str
    kind: str
    chunk_kind: str

    def choice(self, piece: Piece, *, is_chunk: bool) -> dict[str, Any]:
        """The keys that hold its text."""
        raise NotImplementedError

    def logprobs(self, piece: Piece) -> object:
        """Those of its tokens."""
        raise NotImplementedError


@dataclass(frozen=True)
class Completion:
    """One request, and a reply for each of its choices."""

    exchange: Exchange
    form: Form
    asked: Asked
    rivals: int | None
    """How many likely tokens are listed at each place. None for no log-probabilities."""

    async def answer(self, prompts: Sequence[Any], max_tokens: int | None) -> Response | Events:
        """Every refusal comes before the first byte of a stream."""
        asked, exchange, count = self.asked, self.exchange, self.asked.n or 1
        _require_honoured(asked)
        exchange.limits.require_items(self.form.prompt_field, range(len(prompts) * count))
        model = exchange.enter(asked.model, self.form.call)
        replies = []
        for number, prompt in ((n, each) for each in prompts for n in range(count)):
            options = {
                **_options(asked, number),
                "max_new_tokens": max_tokens,
                "logprobs": self.rivals,
            }
            try:
                replies.append(await model.call(self.form.call, prompt, stream=True, **options))
            except InputError as error:
                message = str(error).replace("max_new_tokens", "max_tokens")
                raise Refusal(400, message, self.form.prompt_field) from None
            exchange.held.enter_context(replies[-1])
        head = {
            "id": f"{self.form.id_prefix}-{secrets.token_hex(12)}",
            "object": self.form.chunk_kind if asked.stream else self.form.kind,
            "created": int(time.time()),
            "model": model.name,
        }
        if asked.stream:
            return self._events(head, replies, model.queue)
        return await self._whole(head, replies)

    async def _whole(self, head: dict[str, Any], replies: Sequence[Reply]) -> Response:
        await asyncio.gather(*map(asyncio.ensure_future, replies))
        pieces = (Piece(n, r.text, r.logprobs, r.finish_reason) for n, r in enumerate(replies))
        choices = [self._choice(piece) for piece in pieces]
        return json_response({**head, "choices": choices, "usage": self._usage(replies)})

    async def _events(self, head: dict[str, Any], replies: Sequence[Reply], queue: Room) -> Events:
        tells_usage = self.asked.stream_options and self.asked.stream_options.include_usage
        head = head | {"usage": None} if tells_usage else head
        async with aclosing(_as_they_come(replies, queue)) as pieces:
            async for piece in pieces:
                yield to_json({**head, "choices": [self._choice(piece)]})
        usage = self._usage(replies)
        if tells_usage:
            yield to_json({**head, "choices": [], "usage": usage})
        yield b"[DONE]"

    def _choice(self, piece: Piece) -> object:
        return {
            "index": piece.index,
            **self.form.choice(piece, is_chunk=bool(self.asked.stream)),
            "logprobs": None if self.rivals is None else self.form.logprobs(piece),
            "finish_reason": piece.finish_reason,
        }

    def _usage(self, replies: Sequence[Reply]) -> object:
        """A prompt counts once, however many choices it has."""
        firsts = replies[:: self.asked.n or 1]
        prompt, new = sum(r.prompt_tokens for r in firsts), sum(r.new_tokens for r in replies)
        self.exchange.site.metrics.count_tokens(self.exchange.model_name, prompt, new)
        return {
            "prompt_tokens": prompt,
            "completion_tokens": new,
            "total_tokens": prompt + new,
            "prompt_tokens_details": {"cached_tokens": sum(r.cached_tokens for r in firsts)},
        }


def _require_honoured(asked: Asked) -> None:
    fields.require_unset(asked, "logit_bias")
    if asked.stream_options and not asked.stream:
        raise bad_field("stream_options", "needs stream to be true.")
    if asked.stream_options:
        fields.require_unset(asked.stream_options, "include_obfuscation", within="stream_options.")


def _options(asked: Asked, choice: int) -> dict[str, Any]:
    """The protocol draws at a temperature of 1 by default. Each choice needs its own seed."""
    penalties = ("presence_penalty", "frequency_penalty", "repetition_penalty")
    names = ("top_p", "top_k", "truncate", *penalties)
    return {
        **{name: value for name in names if (value := getattr(asked, name)) is not None},
        "temperature": 1 if asked.temperature is None else asked.temperature,
        "seed": None if asked.seed is None else (asked.seed + choice) % _SEEDS,
        "stop": asked.stop or None,
    }


async def _pieces(index: int, reply: Reply, queue: Room) -> AsyncGenerator[Piece, None]:
    sent, offset, is_first = 0, 0, True
    while texts := await reply.news():
        logprobs = reply.logprobs[sent:]
        yield Piece(index, "".join(texts), logprobs, None, is_first, offset)
        sent, is_first = sent + len(logprobs), False
        offset += sum(len(each.text) for each in logprobs)
        gap_s = queue.taken / _CHUNKS_PER_S
        if gap_s >= _SHORTEST_SLEEP_S and not reply.finish_reason:
            await asyncio.sleep(gap_s)
    yield Piece(index, "", reply.logprobs[sent:], reply.finish_reason, is_first, offset)


async def _as_they_come(replies: Sequence[Reply], queue: Room) -> AsyncGenerator[Piece, None]:
    """Each reply's pieces, the last of which has its finish reason."""
    arrived: asyncio.Queue[Piece | Exception] = asyncio.Queue()

    async def read(index: int, reply: Reply) -> None:
        try:
            async for piece in _pieces(index, reply, queue):
                arrived.put_nowait(piece)
        except Exception as error:
            arrived.put_nowait(error)

    readers = [asyncio.create_task(read(*each)) for each in enumerate(replies)]
    unfinished = len(replies)
    try:
        while unfinished:
            if isinstance(piece := await arrived.get(), Exception):
                raise piece
            unfinished -= piece.finish_reason is not None
            yield piece
    finally:
        for reader in readers:
            reader.cancel()
