"""Turns callers' prompts into requests to the scheduler, and its tokens into their answers."""

from collections.abc import Iterator
from typing import Any

from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling, require_integer
from routetune.evaluators.model.generation_settings import Rules
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.generate import answers, arguments
from routetune.evaluators.tasks.generate.answers import Answer
from routetune.evaluators.tasks.generate.text_stream import TextStream
from routetune.evaluators.tasks.scheduled import ScheduledTask


class Generate(ScheduledTask):
    """A language model: a decoder with a cache, or an encoder and a decoder."""

    calls = ("generate", "stream")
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
        the stop, and text does not. `temperature`, `top_k`, `top_p` and `seed` draw the tokens.
        A prompt that is too long is refused, or cut with `truncate=True`.

        An instruct model takes a text as a user's message, and the name of a special token in a
        text is just text. With `raw=True`, a text is read as it is written, those names included.
        """
        given, is_list = arguments.split(prompt)
        made = self._answers(given, **options)
        pieces: list[list[Any]] = [[] for _ in made]
        for place, piece in answers.read(made, self.shared, streams=False):
            pieces[place].append(piece)
        whole = ["".join(own) if a.as_text else own for a, own in zip(made, pieces, strict=True)]
        return whole if is_list else whole[0]

    def stream(self, prompt: Any, **options: Any) -> Iterator[Any]:
        """Yield what `generate` returns, token by token. For a list, yield (place, token) pairs."""
        given, is_list = arguments.split(prompt)
        pairs = answers.read(self._answers(given, **options), self.shared, streams=True)
        return pairs if is_list else (piece for _, piece in pairs)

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

    def _answers(
        self,
        given: list[arguments.Prompt],
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Any = None,
        raw: bool = False,
        truncate: bool = False,
    ) -> list[Answer]:
        """Return an answer for each prompt, not yet begun, or raise ModelError."""
        sampling = Sampling(temperature, top_k, top_p, seed)
        stop_tokens, stop_texts = arguments.stops([] if stop is None else stop)
        arguments.require_known(stop_tokens, self.vocabulary)
        keeps_own_end = stop is None or stop_tokens or stop_texts
        stop_texts += self.rules.stop_strings if keeps_own_end else ()
        if max_new_tokens is not None:
            require_integer("max_new_tokens", max_new_tokens, least=0)
        made = []
        for place, prompt in enumerate(given):
            as_text = isinstance(prompt, str)
            try:
                tokens = self._tokens(prompt, max_new_tokens, raw=raw, truncate=truncate)
                request = self.request_for(tokens, max_new_tokens, sampling)
            except ModelError as error:
                if len(given) == 1:
                    raise
                raise ModelError(f"The prompt at index {place} is refused. {error}") from None
            request.stop = frozenset([*stop_tokens, *(request.stop if keeps_own_end else ())])
            request.is_finished = request.length == len(request.tokens)
            text = None
            if as_text or stop_texts:
                tidies = self.rules.clean_up_tokenization_spaces
                text = TextStream(self.tokenizer, request.tokens, stop_texts, tidies=tidies)
            made.append(Answer(request, text, as_text=as_text))
        return made

    def _tokens(
        self, prompt: arguments.Prompt, new: int | None, *, raw: bool, truncate: bool
    ) -> list[int]:
        if isinstance(prompt, str):
            prompt = self.tokenizer.encode_raw(prompt) if raw else self.tokenizer.encode(prompt)
        arguments.require_known(prompt, self.vocabulary)
        return self.tokenizer.cut(prompt, self.room_for_prompt(new)) if truncate else prompt


TASK = Generate
