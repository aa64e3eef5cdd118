"""Jobs that run a model in parts as a whole, through the code that its bundle's users call."""

import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from routetune.configs.errors import MachineError
from routetune.evaluators.backends.base import Backend, Options
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.gate.accuracy import Accuracy
from routetune.evaluators.gate.scores.bound import ScoreCheck
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.parts.examples import Examples
from routetune.evaluators.parts.recording import Recording

if TYPE_CHECKING:
    from routetune.runtime.parts import LoadedParts


@dataclass(frozen=True)
class PartEngine:
    """One part's engine on disk, with its run settings."""

    backend: Backend
    path: Path
    options: Options
    kernels: Path
    inputs: Sequence[TensorSpec]


@dataclass(frozen=True)
class Assembly:
    """An engine for each part, and the folder of the model's processor."""

    engines: Mapping[str, PartEngine]
    processor: Path

    @contextmanager
    def open(self) -> Iterator["LoadedParts"]:
        """A part's failure, which users get as MachineError, is a trial's result here."""
        from routetune.runtime.parts import LoadedParts, open_part

        with ExitStack() as closing:
            parts = {
                name: open_part(e.backend.open(e.path, e.options, e.kernels), e.inputs, closing)
                for name, e in self.engines.items()
            }
            try:
                yield LoadedParts(parts, self.processor, closing)
            except MachineError as error:
                if isinstance(error.__cause__, RouteFailure):
                    raise error.__cause__ from None
                raise


@dataclass(frozen=True)
class GateWhole:
    """Scores the answers to all the examples. Returns that, and a first timing."""

    assembly: Assembly
    examples: Path
    recording: Recording
    bound: ScoreCheck
    doing = "answering the samples"

    def run(self) -> tuple[Accuracy, Timing]:
        from routetune.evaluators.parts import scoring

        examples, reference, timed = (
            Examples(self.examples),
            self.recording.answers,
            self.recording.timed,
        )
        with self.assembly.open() as model:
            answer = cache(lambda number: model.answer(examples[number]))
            result = scoring.score(answer, reference, examples.labels, self.bound)
            loss = scoring.error_rate([answer(n) for n in timed], [reference[n] for n in timed])
            result = replace(result, sample_losses={scoring.SAMPLE_LOSS: loss})
            accuracy = Accuracy({"drop": max(result.drop, 0.0)}, score=result)
            return accuracy, _timed(model, examples, timed)


@dataclass(frozen=True)
class TimeWholes:
    """Plays one round: opens every assembly, and gives each example to all in shuffled order."""

    assemblies: Mapping[int, Assembly]
    examples: Path
    timed: Sequence[int]
    seed: str
    doing = "timing the whole model"

    def run(self) -> dict[int, Timing]:
        examples = Examples(self.examples)
        shuffler, ids = random.Random(self.seed), list(self.assemblies)
        shuffler.shuffle(ids)
        timings: dict[int, list[Timing]] = {id: [] for id in ids}
        with ExitStack() as stack:
            models = {id: stack.enter_context(self.assemblies[id].open()) for id in ids}
            for model in models.values():
                model.answer(examples[self.timed[0]])
            for number in self.timed:
                for id in shuffler.sample(ids, len(ids)):
                    timings[id].append(_timed(models[id], examples, [number]))
        return {id: Timing.joined(own) for id, own in timings.items()}


@dataclass(frozen=True)
class ReplayWhole:
    """Answers a bundle's own examples. Returns the word error rate, and the median time."""

    assembly: Assembly
    examples: Path
    doing = "replaying its samples"

    def run(self) -> tuple[float, float]:
        from routetune.evaluators.parts import scoring

        examples = Examples(self.examples)
        numbers = range(len(examples))
        with self.assembly.open() as model:
            answers = [model.answer(examples[number]) for number in numbers]
            timing = _timed(model, examples, [*numbers] * 3)
        return scoring.error_rate(answers, examples.labels or ()), timing.median_ms


def _timed(model: "LoadedParts", examples: Examples, numbers: Sequence[int]) -> Timing:
    latencies_ms = []
    for example in [examples[number] for number in numbers]:
        started = time.perf_counter()
        model.answer(example)
        latencies_ms.append(1000 * (time.perf_counter() - started))
    return Timing(latencies_ms, sum(latencies_ms))
