"""An encoder that reads a prompt and a decoder that answers it, as in T5."""

from functools import cached_property

import numpy as np

from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation import capacities
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.generation_settings import Rules
from routetune.evaluators.model.tensors import Array
from routetune.evaluators.tasks.encoder_decoder.base import EncoderDecoderTask
from routetune.evaluators.tasks.generate import arguments
from routetune.evaluators.tasks.generate.task import Generate


class TextToText(Generate, EncoderDecoderTask):
    """Its prompt is the encoder's source, and no part of the decoder's context."""

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder, self.processor.text)

    @property
    def vocabulary(self) -> int:
        return self.answer_steps.vocabulary

    @property
    def rules(self) -> Rules:
        return self.answer_steps

    def room_for_prompt(self, new: int | None = None) -> int:
        assert self.processor.text is not None and self.processor.text.max_tokens is not None
        return self.processor.text.max_tokens

    def request_for(self, tokens: list[int], new: int | None, sampling: Sampling) -> Request:
        if not 0 < len(tokens) <= (most := self.room_for_prompt()):
            raise ModelError(
                f"The prompt has {len(tokens):,} tokens. Give from 1 to {most:,}, give "
                "truncate=True, or sweep again with a larger --prompt-tokens."
            )
        steps = self.answer_steps
        length = arguments.final_length(len(steps.prefix), new, steps.max_tokens, steps)
        return self.request(np.array(tokens), steps.prefix, length, sampling)

    def reply(self, example: Array) -> str:
        return str(self.generate(str(example), truncate=True))

    def warming_sources(self) -> list[Array]:
        most = self.room_for_prompt()
        lengths = {capacities.source_length(size, most) for size in range(1, most + 1)}
        return [np.zeros(length, np.int64) for length in sorted(lengths)]

    def extreme_sources(self, example: Array) -> tuple[Array, Array]:
        ids = np.array(self.tokenizer.encode(str(example)))
        return ids[-1:], np.resize(ids, self.room_for_prompt())
