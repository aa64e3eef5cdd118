"""Generates with a bundle's decoder."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.model.specs import ModelInfo
from routetune.runtime import answers, prompts
from routetune.runtime.answers import Answer, Piece
from routetune.runtime.sharing import SharedLoop
from routetune.runtime.text import TextStream, Tokenizer


class Generator:
    """Turns callers' prompts into requests to one loop."""

    def __init__(
        self, loop: Scheduler, advance: Callable[[], None], info: ModelInfo, tokenizer: Path
    ) -> None:
        """`advance` advances the loop, once the engine is free."""
        self.loop = loop
        self._shared = SharedLoop(advance)
        self._tokenizer_path = tokenizer
        self._decoder = loop.model.decoder
        logits = next(spec for spec in info.outputs if spec.name == self._decoder.logits)
        declared = (logits.dims or (0,))[-1]
        self._vocabulary = self._decoder.vocabulary or (
            declared if isinstance(declared, int) else 0
        )

    def answers(
        self,
        given: Sequence[prompts.Prompt],
        max_new_tokens: int | None,
        sampling: Sampling,
        stop: Any,
        *,
        raw: bool = False,
    ) -> list[Answer]:
        """Return an answer for each prompt, not yet begun, or raise ModelError."""
        stop_tokens, stop_texts = prompts.stops([] if stop is None else stop)
        prompts.require_known(stop_tokens, self._vocabulary)
        if stop is None or stop_tokens or stop_texts:
            stop_tokens += self._decoder.stop_tokens
        chat = None if raw else self._decoder.chat
        made = []
        for prompt in given:
            tokens = (
                self._tokenizer.encode(prompt, chat) if isinstance(prompt, str) else list(prompt)
            )
            length = prompts.final_length(len(tokens), max_new_tokens, self.loop.model.max_context)
            prompts.require_known(tokens, self._vocabulary)
            request = Request(tokens, length, sampling.sampler(), frozenset(stop_tokens))
            request.is_finished = length == len(tokens)
            as_text = isinstance(prompt, str)
            text = (
                TextStream(self._tokenizer, tokens, stop_texts) if as_text or stop_texts else None
            )
            made.append(Answer(request, text, as_text=as_text))
        return made

    def read(self, made: Sequence[Answer]) -> Iterator[tuple[int, Piece]]:
        """Generate these answers, and yield each piece with its answer's place."""
        return answers.read(made, self.loop.submit, self._shared)

    def whole(self, made: Sequence[Answer]) -> list[Any]:
        """Generate these answers, and return each as its text or its list of tokens."""
        pieces: list[list[Any]] = [[] for _ in made]
        for place, piece in self.read(made):
            pieces[place].append(piece)
        return [
            "".join(own) if each.as_text else own for each, own in zip(made, pieces, strict=True)
        ]

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self._tokenizer_path)
