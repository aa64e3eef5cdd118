"""A decoder with a cache, which continues its own prompt."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from routetune.evaluators.backends.program import MAIN
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.data.raw.tokenizing import Tokenizer
from routetune.evaluators.data.samples.workload import Split, Workload
from routetune.evaluators.errors import ModelError
from routetune.evaluators.generation import opening
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.rules import apply_rules
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.generation.scheduler import Scheduler
from routetune.evaluators.generation.timed_calls import TimedCalls
from routetune.evaluators.model.generation_settings import Rules
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.steps import DECODE, IDS, PREFILL, Steps
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.base import Case, DefaultCheck
from routetune.evaluators.tasks.generate import arguments, texts
from routetune.evaluators.tasks.generate.bounds import KL_THRESHOLD, TOP1_THRESHOLD
from routetune.evaluators.tasks.generate.conversations import Conversations
from routetune.evaluators.tasks.generate.task import Generate
from routetune.evaluators.tasks.generate.teacher_forcing import TeacherForcing

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.draft import Draft


class DecoderOnly(Generate):
    """It is judged on its logits with the reference's tokens fed in, and timed as it generates."""

    scores_stored_samples = False

    @classmethod
    def collect(cls, draft: "Draft") -> None:
        from routetune.evaluators.tasks.generate.collecting import PromptCollector

        PromptCollector(draft).collect()

    @classmethod
    def default_checks(cls, info: ModelInfo) -> Sequence[DefaultCheck]:
        logits = Steps.of(info).decoder.logits
        return (
            DefaultCheck("top1", logits, "greedy", TOP1_THRESHOLD),
            DefaultCheck("kl", logits, "kl", KL_THRESHOLD),
        )

    @classmethod
    def scorable_outputs(cls, info: ModelInfo, score: str) -> list[str]:
        if score in ("cosine", "map", "wer"):
            raise ModelError(f"A decoder has no {score}. Use --score perplexity, or accuracy.")
        return [Steps.of(info).decoder.logits]

    @classmethod
    def figures(
        cls, info: ModelInfo, batch: int | None, median_ms: Sequence[float], rates: Sequence[float]
    ) -> dict[str, float]:
        rows = batch or info.profiles[DECODE].opt[IDS][0]
        return {"first_token_ms": median_ms[PREFILL], "tokens_per_s": rows * rates[DECODE]}

    @classmethod
    def describe(cls, figures: Mapping[str, float]) -> str:
        if "tokens_per_s" not in figures:
            return ""
        first_ms, rate = figures["first_token_ms"], figures["tokens_per_s"]
        return f"First token in {first_ms:,.1f} ms, then {rate:,.1f} tokens/s"

    @cached_property
    def model(self) -> Steps:
        """The decoder, as its callers see it."""
        return Steps.of(self.info)

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(self.folder, chat=self.model.decoder.chat)

    @cached_property
    def conversations(self) -> Conversations | None:
        chat = self.model.decoder.chat
        return Conversations(chat, self.tokenizer) if chat else None

    @property
    def vocabulary(self) -> int:
        decoder = self.model.decoder
        logits = next(spec for spec in self.info.outputs if spec.name == decoder.logits)
        declared = (logits.dims or (0,))[-1]
        return decoder.vocabulary or (declared if isinstance(declared, int) else 0)

    def open_scheduler(self) -> Scheduler:
        return opening.for_decoder(self.program[MAIN], self.model, self.info.size_bytes)

    def warming_batches(self) -> list[list[Request]]:
        return [[Request([0], 3, shares=False)]]

    @property
    def rules(self) -> Rules:
        return self.model.decoder.rules

    @property
    def max_context(self) -> int:
        """The most tokens of a prompt and its answer, on this machine."""
        return self.shared.scheduler.model.max_context

    def room_for_prompt(self, new: int | None) -> int:
        return self.max_context - (self.model.decoder.new_tokens if new is None else new)

    def request_for(self, tokens: list[int], new: int | None, sampling: Sampling) -> Request:
        length = arguments.final_length(len(tokens), new, self.max_context, self.rules)
        request = Request(tokens, length, sampling.sampler(), self.model.decoder.stop_tokens)
        apply_rules(self.rules, request, len(tokens), sampling)
        return request

    def cases(self, workload: Workload, *, calibrated: bool, split: Split) -> Iterator[Case]:
        forcing = TeacherForcing(self.model, self.answer, self.finish)
        yield from forcing.on_steps(workload, workload.gated(calibrated=calibrated, split=split))
        yield from forcing.on_texts(texts.read(workload, split))
        if self.max_context > self.model.max_context and (far := texts.read_far_call(workload)):
            name, (inputs, expected) = self.model.decoder.logits, far
            found = {name: self.answer(inputs, PREFILL)[name]}
            yield Case(found, {name: expected}, texts.FAR_LABEL, positions=expected[..., 0].size)

    def outputs_to_score(self, inputs: Tensors, answer: Callable[[], Tensors]) -> Tensors:
        """The logits after every token of the sample's own text."""
        forcing = TeacherForcing(self.model, self.answer, self.finish)
        return {self.model.decoder.logits: forcing.logits_of(inputs[IDS], _keeps_last(self.info))}

    def bind(self, workload: Workload, profile: int = 0, batch: int | None = None) -> None:
        inputs = workload.timed_inputs(batch, profile)
        self._timed = TimedCalls(self.shared.scheduler, inputs, profile)
        self._timed.time(1)  # It compiles what these shapes need.

    def time(self, calls: int) -> Timing:
        return self._timed.time(calls)


def _keeps_last(info: ModelInfo) -> bool:
    """Whether the model gives only the last position's logits."""
    logits = Steps.of(info).decoder.logits
    return bool(info.profiles[PREFILL].values) or any(
        spec.name == logits and (spec.dims or ())[1:2] == (1,) for spec in info.outputs
    )
