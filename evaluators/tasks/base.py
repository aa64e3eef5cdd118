"""What a task is. Its defaults suit a model that answers a request with one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from routetune.evaluators.backends import dlpack
from routetune.evaluators.backends.joined import as_arrays
from routetune.evaluators.backends.program import MAIN, Program
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.data.raw.processor import Processor
from routetune.evaluators.data.samples.workload import Sample, Split, Workload
from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.inputs import checked, profile_for
from routetune.evaluators.tasks.itemwise import ladder, padding, tensors, warming
from routetune.evaluators.tasks.itemwise.batcher import Batcher
from routetune.evaluators.tasks.itemwise.lengths import Lengths
from routetune.evaluators.tasks.itemwise.queue import Queue
from routetune.evaluators.tasks.itemwise.request import Request

if TYPE_CHECKING:
    from routetune.evaluators.data.samples.draft import Draft

Turn = Callable[[], AbstractContextManager[object]]
"""Is entered around each use of the engines, for callers who must take turns."""
Question = tuple[object, Callable[[], Any], Callable[[], Any]]
"""What is asked, the task's answer, and the library's, which is None where it is in doubt."""


@dataclass(frozen=True)
class Case:
    """An answer beside the reference's, for the gate to judge."""

    found: Tensors
    expected: Tensors
    label: str
    index: int | None = None
    """That of its sample, if `expected` is the sample's stored reference."""
    positions: int = 1
    """How many tokens it holds, if its losses are means over those."""
    is_measured: bool = True
    """If not, only its form is checked."""


@dataclass(frozen=True)
class DefaultCheck:
    """A bound on the mean loss over all positions, unless the user names a metric for all."""

    name: str
    output: str
    metric: str
    threshold: float


class Task:
    """One kind of request, answered by an open program. Users, the gate and the timer share it."""

    calls: ClassVar[tuple[str, ...]] = ()
    """The methods that a loaded bundle offers, beside `run`."""
    needs: ClassVar[str] = ""
    """What it takes of a model and its sweep, for a user whose bundle has another task."""
    scores: ClassVar[tuple[str, ...]] = ()
    """The scores that are taken of what `postprocess` gives."""
    default_score: ClassVar[str | None] = None
    """Judges a sweep on raw samples that names no score or metric, if those samples allow it."""
    companion_scores: ClassVar[Mapping[str, str]] = {}
    """For a score, another that is reported beside it and decides nothing."""
    scores_stored_samples: ClassVar[bool] = True
    """Whether a score reads the same outputs as the gate compares."""

    def __init__(
        self, program: Program, info: ModelInfo, folder: Path, turn: Turn = nullcontext
    ) -> None:
        """`folder` holds the model's processor and tokenizer, if it has them."""
        self.program = program
        self.info = info
        self.folder = folder
        self.turn = turn
        self.allows_any_shape = False
        self.forget_callers()

    # What a sweep asks before there is an engine.

    @classmethod
    def recognises(cls, info: ModelInfo, processor: Processor) -> bool:
        """Whether it is the task of this model."""
        raise NotImplementedError

    @classmethod
    def takes(cls, info: ModelInfo, processor: Processor) -> bool:
        """Whether --task may name it for this model."""
        return cls.recognises(info, processor)

    @classmethod
    def for_model(cls, info: ModelInfo) -> type["Task"]:
        """The class that runs this model, for a task that has several."""
        return cls

    @classmethod
    def ladder(cls, info: ModelInfo) -> tuple[tuple[int, int], ...]:
        """The rows and tokens to pad batches to, for a back end that compiles each new shape."""
        return ladder.steps(info) if info.is_one_call else ()

    @classmethod
    def collect(cls, draft: "Draft") -> None:
        """Store the samples that gate, time and calibrate engines, with their references."""
        from routetune.evaluators.tasks.tensors.collecting import Collector

        Collector(draft).collect()
        if any(tokens for _, tokens in draft.info.ladder):
            run = partial(draft.reference.run, label="a padded text")
            with suppress(ModelError):  # Only the back end can run this model.
                draft.workload.store_token_axes(padding.token_axes(draft.workload, run))

    @classmethod
    def default_checks(cls, info: ModelInfo) -> Sequence[DefaultCheck]:
        """With none, every output is held to the default metric."""
        return ()

    @classmethod
    def scorable_outputs(cls, info: ModelInfo, score: str) -> list[str]:
        """Those that this score may read. Raises ModelError if the score does not suit the task."""
        return [spec.name for spec in info.outputs]

    @classmethod
    def figures(
        cls, info: ModelInfo, batch: int | None, median_ms: Sequence[float], rates: Sequence[float]
    ) -> dict[str, float]:
        """Its own figures for a trial's JSON, from each profile's time and calls a second."""
        return {}

    @classmethod
    def describe(cls, figures: Mapping[str, float]) -> str:
        """Those figures in a few words, for the verdict. Empty if it has none to give."""
        return ""

    # What users call.

    @cached_property
    def processor(self) -> Processor:
        """How raw data become the model's inputs."""
        return Processor.load(self.folder)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the classes that its answers have, by number."""
        return ()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Check a caller's tensors, and return the outputs."""
        if not isinstance(inputs, Mapping):
            names = some([f"{spec.name!r}: ..." for spec in self.info.inputs])
            raise ModelError(
                f"run takes a dict of inputs by name, and was given a {type(inputs).__name__}. "
                f"Call run({{{names}}})."
            )
        if any(map(dlpack.is_on_gpu, inputs.values())):
            return self._run_on_device(inputs)
        given = checked(self.info, inputs, {})
        if (whole := tensors.whole_row(self.info.row_inputs, given)) is None:
            return self._infer_tensors(given)
        if self._tensor_batcher.is_one_call(whole) and self.queue.take_idle_stream():
            try:
                return self._infer_tensors(given)
            finally:
                self.queue.return_stream()
        return self.queue.answer(tensors.request(self._tensor_batcher, whole))

    def infer(self, inputs: Mapping[str, Any]) -> Tensors:
        """Make one call on checked inputs, in the profile that suits them."""
        with self.turn():
            runner = self.program[MAIN]
            any_shape = self._is_packed or self.takes_any_shape
            profile = profile_for(self.info, inputs, any_shape=any_shape)
            return runner.infer(inputs if runner.takes_joined else as_arrays(inputs), profile)

    def submit(self, call: str, *arguments: Any, **options: Any) -> Future[Any]:
        """Begin `run` or one of `calls`, and return at once."""
        if call == "run" and (request := self._request_to_run(*arguments, **options)):
            return self.queue.submit(request)
        future = self._callers.submit(getattr(self, call), *arguments, **options)
        self._submitted.add(future)
        future.add_done_callback(self._submitted.discard)
        return future

    def warm_up(self) -> None:
        """Answer the first sample of its bundle, so that no user's call is the first."""
        workload = Workload(self.folder, self.info)
        workload.finish([Sample("its sample", (0,), (0,))])
        for _ in self.cases(workload, calibrated=False, split=Split.ALL):
            pass

    def warm_shapes(self) -> None:
        """What `load` does, so that a first call is not many times as slow as the next."""
        self.run_ladder()

    def run_ladder(self) -> None:
        """Run each shape that batches are padded to, so that no user's call is its first."""
        if self.info.ladder and not self._is_packed:
            with self.turn():
                warming.run(self.program[MAIN], self.info)

    @property
    def waiting(self) -> int:
        """How many requests are queued or running."""
        return self.queue.depth + len(self._submitted)

    @property
    def streams(self) -> int:
        """How many batches run at once."""
        return self.program[MAIN].streams if self.program and self.info.is_one_call else 1

    @property
    def turns(self) -> int:
        """How many callers may have a turn at once. Those beyond its streams make their copies."""
        copies = self.program and self.info.is_one_call
        return self.streams + (self.program[MAIN].calls_ahead if copies else 0)

    @property
    def takes_any_shape(self) -> bool:
        """Whether it runs shapes that were not gated."""
        runner = self.program.get(MAIN)
        return self.allows_any_shape and runner is not None and runner.takes_any_shape

    def forget_callers(self) -> None:
        """Begin with nobody waiting, as a forked child must: it has none of the other threads."""
        self.queue = Queue(self.streams, ahead=max(1, self.turns - self.streams))
        self._callers = ThreadPoolExecutor(thread_name_prefix="routetune-call")
        self._submitted: set[Future[Any]] = set()

    def postprocess(self, inputs: Tensors, outputs: Tensors) -> Tensors:
        """The answer that users get for these outputs, under the name of the one it comes from."""
        return outputs

    def close(self) -> None:
        """Free the program. Requests that still wait fail."""
        self.queue.close()
        self.program.close()

    @cached_property
    def _tensor_batcher(self) -> Batcher:
        budget = None if self.calls else self.info.batch_budget  # Another task's is for its items.
        info = tensors.with_any_rows(self.info) if self._is_packed else self.info
        feed = tensors.TensorFeed(info)
        return Batcher(info, feed, lambda given, _: self._infer_tensors(given), budget=budget)

    @cached_property
    def _infer_tensors(self) -> Callable[[Mapping[str, Any]], Tensors]:
        pads = self.info.token_axes and not self._is_packed
        return Lengths(self.info, self.infer).infer if pads else self.infer

    @cached_property
    def _is_packed(self) -> bool:
        """Then its engine takes any rows, and itself refuses a length that it was not built for."""
        return MAIN in self.program and self.program[MAIN].packed_tokens > 0

    def _request_to_run(self, inputs: Mapping[str, Any]) -> Request[Tensors] | None:
        """None for inputs that cannot wait in the queue."""
        if not isinstance(inputs, Mapping) or any(map(dlpack.is_on_gpu, inputs.values())):
            return None
        names = self.info.row_inputs
        whole = tensors.whole_row(names, checked(self.info, inputs, {})) if names else None
        return tensors.request(self._tensor_batcher, whole) if whole else None

    def _run_on_device(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        on_gpu = {name: value for name, value in inputs.items() if dlpack.is_on_gpu(value)}
        on_host = {name: value for name, value in inputs.items() if name not in on_gpu}
        with self.turn():
            runner = self.program[MAIN]
            borrowed = {name: runner.borrow(name, value) for name, value in on_gpu.items()}
            given = checked(self.info, on_host, {n: each for n, (each, _) in borrowed.items()})
            rows = None
            if runner.takes_joined:
                given, rows = tensors.padded_on_device(self._tensor_batcher, given)
            profile = profile_for(self.info, given, any_shape=self.takes_any_shape)
            return tensors.without_padding(runner.infer(given, profile), rows)

    # What the export of a checkpoint asks.

    def questions(self, model: Any, preprocessor: Any, items: Sequence[Any]) -> Iterator[Question]:
        """Calls on these awkward items, each beside the same in the PyTorch model's own library."""
        return iter(())

    # What the gate and the timer call.

    def answer(self, inputs: Tensors, profile: int = 0, *, as_timed: bool = True) -> Tensors:
        """The outputs for a stored sample. `as_timed` makes the call just as `time` repeats it."""
        with self.turn():
            runner = self.program[MAIN]
            return (runner.infer_as_timed if as_timed else runner.infer)(inputs, profile)

    def cases(self, workload: Workload, *, calibrated: bool, split: Split) -> Iterator[Case]:
        """Answer the samples that judge such an engine, one at a time."""
        for index, sample in workload.gated(calibrated=calibrated, split=split):
            for profile in sample.profiles:
                found = self.answer(workload.inputs(index), profile)
                yield Case(found, workload.reference(index), sample.label, index)

    def outputs_to_score(self, inputs: Tensors, answer: Callable[[], Tensors]) -> Tensors:
        """What a score reads of one sample. `answer` gives that sample's own outputs."""
        return answer()

    def bind(self, workload: Workload, profile: int = 0, batch: int | None = None) -> None:
        """Get ready to time one profile."""
        self.program[MAIN].bind(workload.timed_inputs(batch, profile), profile)

    def time(self, calls: int) -> Timing:
        """Make at least this many of the bound calls."""
        return self.program[MAIN].time(calls)
