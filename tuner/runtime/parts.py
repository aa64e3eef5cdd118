"""Runs a model in parts, from raw data to text. Bundles, the gate and the timings all use this."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np

from routetune.configs.errors import MachineError
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.data.raw import waveforms
from routetune.evaluators.data.raw.processor import TOKENIZER, Processor
from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.errors import ModelError, RouteFailure, some
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.parts import model
from routetune.evaluators.parts.examples import Example
from routetune.evaluators.parts.model import Decoding, OpenPart
from routetune.runtime import prompts, text, transcribing


def open_part(runner: Runner, inputs: Sequence[TensorSpec], closing: ExitStack) -> OpenPart:
    """A part whose calls queue, and go the fastest way that its runner has."""
    lock, closed = threading.Lock(), threading.Event()

    def guarded(tensors: Tensors) -> Tensors:
        with lock:
            if closed.is_set():
                raise ModelError("This engine is closed. Load its bundle again.")
            return runner.infer(tensors)

    def close() -> None:
        with lock:
            closed.set()
            runner.close()

    closing.callback(close)
    return OpenPart(inputs, guarded)


class LoadedParts:
    """An encoder-decoder model, open in this process. Threads may share it, and take turns."""

    def __init__(self, parts: Mapping[str, OpenPart], processor: Path, closing: ExitStack) -> None:
        """`processor` is the folder that holds it, and `closing` frees all that is open."""
        self.manifest: Mapping[str, Any] = {}
        self._parts = parts
        self._closing = closing
        steps = Processor.load(processor)
        assert steps.answer is not None
        self._answer, self._audio, self._text = steps.answer, steps.audio, steps.text
        self._reader = Tokenizer(processor, steps.text) if steps.text else None
        self._writer = text.Tokenizer(processor / TOKENIZER)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the engines, and remove their unpacked files."""
        self._closing.close()

    def transcribe(
        self, audio: Any, *, sample_rate: int | None = None, language: str | None = None
    ) -> Any:
        """Return a clip's text, or a list for a list. The `language`, such as "en", is detected."""
        steps, answer = self._audio, self._answer
        if steps is None:
            raise ModelError("This model takes text, not audio. Call `generate` instead.")
        if language is not None and language not in answer.languages:
            known = some(sorted(answer.languages), 12) or "no choice of one"
            raise ModelError(f"The model has no language {language!r}. It has {known}.")
        chosen = None if language is None else answer.languages[language]
        count = answer.max_tokens - len(answer.prefix)

        def hear(samples: Array) -> str:
            features = waveforms.prepare(samples, steps)
            tokens = self._tokens(features, count, answer.stop_tokens, None, chosen)
            return self._writer.decode(list(tokens))

        return transcribing.transcribed(audio, sample_rate, steps, hear)

    def generate(self, prompt: Any, **options: Any) -> Any:
        """Return the answer: text for text, ids for ids, and a list for a list.

        The options are those of `stream`.
        """
        given, is_list = prompts.split(prompt)
        answers = []
        for each in given:
            pieces = list(self.stream(each, **options))
            answers.append("".join(pieces) if isinstance(each, str) else pieces)
        return answers if is_list else answers[0]

    def stream(
        self,
        prompt: Any,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Any = None,
        raw: bool = True,
    ) -> Iterator[Any]:
        """Yield the answer token by token. For a list, yield (place, token) pairs.

        Such a model has no chat template, so every prompt is `raw`.
        """
        given, is_list = prompts.split(prompt)
        sampling = Sampling(temperature, top_k, top_p, seed)
        before = len(self._answer.prefix)
        count = prompts.final_length(before, max_new_tokens, self._answer.max_tokens) - before
        stop_tokens, stop_texts = prompts.stops([] if stop is None else stop)
        if stop is None or stop_tokens or stop_texts:
            stop_tokens += self._answer.stop_tokens
        sources = [self._source(each) for each in given]

        def pieces(place: int) -> Iterator[Any]:
            as_text = isinstance(given[place], str)
            spelled = text.TextStream(self._writer, [], stop_texts)
            for token in self._tokens(sources[place], count, stop_tokens, sampling.sampler()):
                piece = "" if token in stop_tokens else spelled.add(token)
                yield piece if as_text else token
                if spelled.has_stopped:
                    return
            yield spelled.end() if as_text else ""

        pairs = ((n, piece) for n in range(len(given)) for piece in pieces(n) if piece != "")
        return pairs if is_list else (piece for _, piece in pairs)

    def answer(self, example: Example) -> str:
        """Return what `generate` does for a text, or `transcribe` for a clip's samples."""
        return str(self.generate(example) if isinstance(example, str) else self.transcribe(example))

    def run(self, inputs: Mapping[str, Any]) -> NoReturn:
        """Refuse: the parts have no one set of inputs."""
        method = "transcribe" if self._audio else "generate"
        raise ModelError(f"This bundle holds a model in parts. Call `{method}` instead.")

    def embed(self, texts: Any) -> NoReturn:
        """Refuse: the model answers with text."""
        self.run({})

    def _source(self, prompt: prompts.Prompt) -> Array:
        if self._reader is None or self._text is None:
            raise ModelError("This model takes audio, not text. Call `transcribe` instead.")
        tokens = self._reader.encode(prompt) if isinstance(prompt, str) else prompt
        prompts.require_known(tokens, self._answer.vocabulary)
        if not 0 < len(tokens) <= (self._text.max_tokens or len(tokens)):
            raise ModelError(
                f"The prompt has {len(tokens)} tokens. Give from 1 to {self._text.max_tokens}."
            )
        return np.array(tokens)

    def _tokens(self, source: Array, *how: Any) -> Iterator[int]:
        try:
            yield from model.answer(Decoding(self._parts, source), self._answer, *how)
        except RouteFailure as failure:
            raise MachineError(f"Generation failed: {failure}.") from failure
