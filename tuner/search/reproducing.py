"""Builds pieces of a trial's model side by side, to learn which of them show a fault."""

import shutil
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from routetune.evaluators.analysis.findings import Deviations, Piece, Selection, Subject
from routetune.evaluators.data.samples.workload import Workload
from routetune.search.listening import Say
from routetune.workers.executor import Job, JobFailure
from routetune.workers.explain_jobs import Runtime, cut_piece, record_values, run_piece
from routetune.workers.flows import Flow, Workers

T = TypeVar("T")
# Past this, the smallest piece so far is the answer.
MOST_BUILDS = 80

WrongOutput = Callable[[Piece, Deviations], str | None]
"""Names the first of a piece's outputs that shows the fault, if one does."""


@dataclass(frozen=True)
class Case:
    """The trial to explain, and the workers that examine it."""

    trial: int
    runtime: Runtime
    source: Path
    """The user's model."""
    model: Path
    """The one that the trial's engine was built from."""
    workload: Workload
    outputs: Collection[str]
    """Those to explain."""
    tf32: bool
    workers: Workers
    width: int
    """How many pieces may be built at once."""
    scratch: Path
    say: Say

    def do(self, job: Job[T]) -> T:
        """Run one job, or raise JobFailure."""
        return self.workers.complete(self.workers.step(job, self.trial))

    def do_all(self, *jobs: Job[T]) -> list[T]:
        """The same for several, side by side."""
        results = []
        for result in self.workers.gather([self.workers.step(job, self.trial) for job in jobs]):
            if isinstance(result, JobFailure):
                raise result
            results.append(result)
        return results


@dataclass(frozen=True)
class Attempt:
    """A piece that was built and run."""

    piece: Piece
    deviations: Deviations
    wrong_output: str | None


@dataclass
class Reproducer:
    """Tries selections of one subject's steps, each at most once."""

    case: Case
    subject: Subject
    wrong_output: WrongOutput
    folder: Path

    def __post_init__(self) -> None:
        self._attempts: dict[Selection, Attempt | None] = {}
        self.builds = 0
        self.failures: list[str] = []
        """Why each piece that could not be tried could not."""
        self.ran_out = False
        self.folder.mkdir(parents=True)

    def first_showing(self, selections: Sequence[Selection]) -> int | None:
        """The place of the first selection that shows the fault. Later ones may go untried."""
        for place, selection in enumerate(selections):
            if selection not in self._attempts:
                if self.builds >= MOST_BUILDS:
                    self.ran_out = True
                    return None
                untried = [each for each in selections[place:] if each not in self._attempts]
                self._try(untried[: self.case.width])
            attempt = self._attempts[selection]
            if attempt and attempt.wrong_output:
                return place
        return None

    def attempt(self, selection: Selection, *, unfused: bool = False) -> Attempt | None:
        """One selection's result, with its files. None if it could not be built or run.

        If it is `unfused`, the result of every step is marked as an output.
        """
        attempt = self._attempts.get(selection)
        if unfused or attempt is None or not attempt.wrong_output:
            (attempt,) = self._run([selection], mark_all=unfused)
        return attempt

    def _try(self, selections: Sequence[Selection]) -> None:
        attempts = self._run(selections, mark_all=False)
        for selection, attempt in zip(selections, attempts, strict=True):
            self._attempts[selection] = attempt
            if attempt and not attempt.wrong_output:
                shutil.rmtree(attempt.piece.model.parent)

    def _run(self, selections: Sequence[Selection], *, mark_all: bool) -> list[Attempt | None]:
        longest = max(map(len, selections))
        self.case.say(f"Building parts of up to {longest} nodes ({self.builds} built so far)")
        self.case.do(record_values(self.subject, selections, mark_all))
        flows = []
        for selection in selections:
            self.builds += 1
            flows.append(self._flow(selection, mark_all, self.folder / str(self.builds)))
        results = self.case.workers.gather(flows)
        self.failures += [str(each) for each in results if isinstance(each, JobFailure)]
        return [None if isinstance(each, JobFailure) else each for each in results]

    def _flow(self, selection: Selection, mark_all: bool, folder: Path) -> Flow[Attempt]:
        workers, trial = self.case.workers, self.case.trial
        cut = cut_piece(self.subject, selection, mark_all, folder)
        piece = yield from workers.step(cut, trial)
        # A fault on the device can spoil a process. With an affinity, a failure ends the worker.
        run = run_piece(self.case.runtime, piece)
        try:
            deviations = yield from workers.step(run, trial, affinity=folder)
        finally:
            workers.release(folder)
        return Attempt(piece, deviations, self.wrong_output(piece, deviations))
