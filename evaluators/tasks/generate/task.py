"""Turns callers' prompts into requests to the scheduler, and its tokens into their answers."""

from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.logprobs import LogprobRecorder
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.generation_settings import Rules
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.generate import answers, arguments
from routetune.evaluators.tasks.generate.answers import Reply
from routetune.evaluators.tasks.generate.text_stream import TextStream
from routetune.evaluators.tasks.scheduled import ScheduledTask

if TYPE_CHECKING:
    from routetune.evaluators.tasks.generate.conversations import Conversations


class Generate(ScheduledTask):
    """A language model: a decoder with a cache, or an encoder and a decoder."""

    calls = ("generate", "stream", "chat", "complete")
    needs = "a decoder with a cache, or an encoder and a decoder that read text"

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        return info.decoder is not None or bool(info.parts and processor.text)

    @classmethod
    def for_model(cls, info: ModelInfo) -> type[Task]:
        from routetune.evaluators.tasks.generate.decoder_only import DecoderOnly
        from routetune.evaluators.tasks.generate.text_to_text import TextToText

        return TextToText if info.parts else DecoderOnly

    def generate(self, prompt: Any, **options: Any) -> Any:
        """Return the answer: new token ids for ids, text for text, and a list for a list.

        It ends after `max_new_tokens`, by default the model's own limit or a full context, or at a
        `stop`: token ids or texts, beside the model's own, which `stop=[]` turns off. Ids include
        the stop, and text does not. `temperature`, `top_k`, `top_p` and `seed` draw the tokens,
        after `repetition_penalty`, `presence_penalty` and `frequency_penalty`. With `logprobs=N`,
        each answer is a `Reply`, whose `logprobs` have the N likeliest tokens at each place too.
        A prompt that is too long is refused, or cut with `truncate=True`.

        An instruct model takes a text as a user's message, and the name of a special token in a
        text is just text. With `raw=True`, a text is read as it is written, those names included.
        """
        given, is_list = arguments.split(prompt)
        replies = self._replies(given, **options)
        deque(answers.read(replies, self.shared, streams=False), maxlen=0)
        whole: list[Any] = replies
        if options.get("logprobs") is None:
            whole = [each.text if each.as_text else each.tokens for each in replies]
        return whole if is_list else whole[0]

    def stream(self, prompt: Any, **options: Any) -> Iterator[Any]:
        """Yield what `generate` returns, token by token. For a list, yield (place, token) pairs."""
        given, is_list = arguments.split(prompt)
        if is_list and options.get("logprobs") is not None:
            raise ModelError("A stream of several prompts has no logprobs. Stream each on its own.")
        replies = self._replies(given, **options)
        return answers.read(replies, self.shared, streams=True) if is_list else replies[0]

    def chat(self, messages: Any, *, stream: bool = False, **options: Any) -> Reply:
        """Return the reply to a conversation: a list of dicts, each with a `role` and `content`.

        It takes `generate`'s arguments, but `raw`. `truncate=True` leaves out the oldest turns.
        With `stream=True` it returns at once, and the reply is read with `for`, `async for` or
        `await`.
        """
        if self.conversations is None:
            raise ModelError("This model has no chat template. Call `generate` instead.")
        if options.get("raw"):
            raise ModelError("`chat` always uses the template. For raw text, call `complete`.")
        most = None
        if options.pop("truncate", False):
            most = self.room_for_prompt(arguments.new_tokens(options.get("max_new_tokens")))
        return self.complete(self.conversations.tokens(messages, most), stream=stream, **options)

    def complete(self, prompt: Any, *, stream: bool = False, **options: Any) -> Reply:
        """Continue one text, as it is written, or its token ids. Return a reply as `chat` does."""
        given, is_list = arguments.split(prompt)
        if is_list:
            raise ModelError("`complete` takes one prompt. For several, call `generate`.")
        (reply,) = self._replies(given, True, **{"raw": True, **options})
        return reply if stream else reply.finish()

    def warm_up(self) -> None:
        """Open the scheduler, the tokenizer and the template, and make a few tokens."""
        with suppress(ModelError):  # It may have no tokenizer, or too old a template.
            self.complete("a", max_new_tokens=1)
            self.chat([{"role": "user", "content": "a"}], max_new_tokens=1)
        self.generate([0], max_new_tokens=2, stop=[])

    @property
    def conversations(self) -> "Conversations | None":
        """What writes out a conversation, if the model has a chat template."""
        return None

    @property
    def vocabulary(self) -> int:
        """How many tokens the model has. Zero if that is not known."""
        raise NotImplementedError

    @property
    def rules(self) -> Rules:
        """The model's own, for choosing tokens and ending an answer."""
        raise NotImplementedError

    def room_for_prompt(self, new: int | None) -> int:
        """How many tokens a prompt is cut to, if it must be."""
        raise NotImplementedError

    def request_for(self, tokens: list[int], new: int | None, sampling: Sampling) -> Request:
        """A request for up to so many new tokens, which stops at the model's own end."""
        raise NotImplementedError

    def _replies(
        self,
        given: list[arguments.Prompt],
        always_text: bool = False,
        /,
        *,
        max_new_tokens: int | None = None,
        stop: Any = None,
        logprobs: int | None = None,
        raw: bool = False,
        truncate: bool = False,
        **drawing: Any,
    ) -> list[Reply]:
        """Return a reply for each prompt, not yet begun, or raise ModelError."""
        sampling = Sampling(**drawing)
        new, rivals = arguments.new_tokens(max_new_tokens), arguments.rivals(logprobs)
        stop_tokens, stop_texts = arguments.stops([] if stop is None else stop)
        arguments.require_known(stop_tokens, self.vocabulary)
        keeps_own_end = stop is None or stop_tokens or stop_texts
        stop_texts += self.rules.stop_strings if keeps_own_end else ()
        made = []
        for place, prompt in enumerate(given):
            as_text = always_text or isinstance(prompt, str)
            try:
                tokens = self._tokens(prompt, new, raw=raw, truncate=truncate)
                request = self.request_for(tokens, new, sampling)
            except ModelError as error:
                if len(given) == 1:
                    raise
                raise ModelError(f"The prompt at index {place} is refused. {error}") from None
            request.stop = frozenset([*stop_tokens, *(request.stop if keeps_own_end else ())])
            request.is_finished = request.length == len(request.tokens)
            if rivals is not None:
                request.sampler = LogprobRecorder(request.sampler, rivals)
            text = None
            if as_text or stop_texts:
                tidies = self.rules.clean_up_tokenization_spaces
                text = TextStream(self.tokenizer, request.tokens, stop_texts, tidies=tidies)
            made.append(Reply(request, self.shared, text, as_text=as_text))
        return made

    def _tokens(
        self, prompt: arguments.Prompt, new: int | None, *, raw: bool, truncate: bool
    ) -> list[int]:
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode_raw(prompt) if raw else self.tokenizer.encode(prompt)
        arguments.require_known(prompt, self.vocabulary)
        return self.tokenizer.cut(prompt, self.room_for_prompt(new)) if truncate else prompt


TASK = Generate
