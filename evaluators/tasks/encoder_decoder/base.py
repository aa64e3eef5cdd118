"""A task whose samples are raw texts or clips, and whose outputs are the texts that answer them."""

from collections.abc import Mapping, Sequence
from itertools import cycle, takewhile
from typing import TYPE_CHECKING, Any, NoReturn, cast

import numpy as np

from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.timing import by_the_clock
from routetune.evaluators.data.raw.processor import AnswerSteps
from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation import capacities, opening
from routetune.evaluators.generation.encoder_decoder import EncoderDecoder
from routetune.evaluators.generation.request import Request, Sampler
from routetune.evaluators.generation.rules import apply_rules
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.model.specs import Profile, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors
from routetune.evaluators.tasks.scheduled import ScheduledTask

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.draft import Draft

SOURCE, TEXT = "source", "text"
"""The names of a sample's one input and its one output. Each has one row."""
SIGNATURE = (
    (TensorSpec(SOURCE, "object", None),),
    (TensorSpec(TEXT, "str", (1,)),),
    (Profile({}, {}, {}),),
)
"""The inputs, the outputs and the profiles of the whole."""


class EncoderDecoderTask(ScheduledTask):
    """It is gated and timed through its users' own call, from raw data to text."""

    @classmethod
    def collect(cls, draft: "Draft") -> None:
        from routetune.evaluators.tasks.encoder_decoder.collecting import collect

        collect(cls, draft)

    def reply(self, example: Array) -> str:
        """What the users' call gives for a text, or for a clip's samples."""
        raise NotImplementedError

    def extreme_sources(self, example: Array) -> tuple[Array, Array]:
        """The smallest and the largest that the encoder can be given, made from an example."""
        raise NotImplementedError

    def warming_sources(self) -> list[Array]:
        """One of each size that a GPU's encoder is given, the smallest first."""
        raise NotImplementedError

    @property
    def answer_steps(self) -> AnswerSteps:
        """How an answer is generated."""
        assert self.processor.answer is not None
        return self.processor.answer

    def open_scheduler(self) -> Scheduler:
        text, max_tokens = self.processor.text, self.answer_steps.max_tokens
        longest = (text and text.max_tokens) or 0
        return opening.for_encoder_decoder(
            EncoderDecoder(self.program, self.info.parts, max_tokens, longest)
        )

    def warming_batches(self) -> list[list[Request]]:
        """Two tokens from each size of source, and in each size of batch."""
        first, length = self.answer_steps.prefix[0], min(3, self.answer_steps.max_tokens)
        assert first is not None
        sources, most = self.warming_sources(), self.shared.scheduler.max_rows
        sizes = {capacities.power_of_two(count, most) for count in range(2, most + 1)}
        batches = [[each] for each in sources] + [sources[:1] * size for size in sorted(sizes)]
        return [[Request([first], length, source=each) for each in batch] for batch in batches]

    def request(
        self, source: Array, prefix: Sequence[int | None], length: int, sampling: Sampling
    ) -> Request:
        """A request for the answer to a source. None in the prefix is the likeliest language."""
        steps = self.answer_steps
        known = cast("list[int]", list(takewhile(lambda each: each is not None, prefix)))
        request = Request(known, length, sampling.sampler(), steps.stop_tokens, source)
        apply_rules(steps, request, len(prefix), sampling)
        if steps.last_token is not None or None in prefix:
            request.sampler = _Guide(steps, list(prefix[len(known) :]), request.sampler)
        return request

    def run(self, inputs: Mapping[str, Any]) -> NoReturn:
        """Refuse: the parts have no one set of inputs."""
        raise ModelError(f"This bundle holds a model in parts. Call `{self.calls[0]}` instead.")

    def answer(self, inputs: Tensors, profile: int = 0, *, as_timed: bool = True) -> Tensors:
        return {TEXT: np.array([self.reply(inputs[SOURCE][0])])}

    def bind(self, workload: Workload, profile: int = 0, batch: int | None = None) -> None:
        self._timed = [workload.inputs(index) for index in workload.timed_indices()]

    def time(self, calls: int) -> Timing:
        """The samples take turns. Past a lone call, each gets as many as the others."""
        samples = cycle(self._timed)
        whole_passes = calls + -calls % len(self._timed) if calls > 1 else 1
        return by_the_clock(lambda: self.answer(next(samples)), whole_passes)


class _Guide:
    """A sampler that completes the prefix, and then leaves out Whisper's timestamps."""

    def __init__(self, steps: AnswerSteps, rest: list[int | None], sampler: Sampler | None) -> None:
        self._steps = steps
        self._rest = rest
        self._sampler = sampler

    def __call__(self, logits: Array) -> int:
        steps = self._steps
        if self._rest:
            forced = self._rest.pop(0)
            if forced is None:
                return max(steps.languages.values(), key=logits.__getitem__)
            return forced
        allowed = logits[: None if steps.last_token is None else steps.last_token + 1]
        return self._sampler(allowed) if self._sampler else int(allowed.argmax())
