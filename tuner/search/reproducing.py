"""Builds pieces of a trial's model side by side, to learn which of them show a fault."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from routetune.evaluators.analysis.findings import Deviations, Piece, Selection, Subject
from routetune.workers.executor import JobFailure
from routetune.workers.explain_jobs import RunPiece, Runtime, cut_piece, record_values
from routetune.workers.flows import Flow, Workers

# Past this, the smallest piece so far is the answer.
MOST_BUILDS = 80

WrongOutput = Callable[[Piece, Deviations], str | None]
"""Names the first of a piece's outputs that shows the fault, if one does."""


@dataclass(frozen=True)
class Attempt:
    """A piece that was built and run."""

    piece: Piece
    deviations: Deviations
    wrong_output: str | None


class Reproducer:
    """Tries selections of one subject's steps, each at most once."""

    def __init__(
        self,
        workers: Workers,
        trial: int,
        runtime: Runtime,
        subject: Subject,
        wrong_output: WrongOutput,
        width: int,
        scratch: Path,
        say: Callable[[str], None],
    ) -> None:
        self._workers = workers
        self._trial = trial
        self._runtime = runtime
        self._subject = subject
        self._wrong_output = wrong_output
        self._width = width
        self._scratch = scratch
        self._say = say
        self._attempts: dict[Selection, Attempt | None] = {}
        self.builds = 0
        self.failures: list[str] = []
        """Why each piece that could not be tried could not."""
        self.ran_out = False
        scratch.mkdir(parents=True)

    def first_showing(self, selections: Sequence[Selection]) -> int | None:
        """The place of the first selection that shows the fault. Later ones may go untried."""
        for place, selection in enumerate(selections):
            if selection not in self._attempts:
                if self.builds >= MOST_BUILDS:
                    self.ran_out = True
                    return None
                untried = [each for each in selections[place:] if each not in self._attempts]
                self._try(untried[: self._width])
            attempt = self._attempts[selection]
            if attempt and attempt.wrong_output:
                return place
        return None

    def attempt(self, selection: Selection) -> Attempt | None:
        """One selection's result, with its files. None if it could not be built or run."""
        attempt = self._attempts.get(selection)
        if attempt is None or not attempt.wrong_output:
            (attempt,) = self._run([selection], mark_all=False)
        return attempt

    def attempt_unfused(self, selection: Selection) -> Attempt | None:
        """The same, with the result of every step marked as an output."""
        (attempt,) = self._run([selection], mark_all=True)
        return attempt

    def _try(self, selections: Sequence[Selection]) -> None:
        attempts = self._run(selections, mark_all=False)
        for selection, attempt in zip(selections, attempts, strict=True):
            self._attempts[selection] = attempt
            if attempt and not attempt.wrong_output:
                shutil.rmtree(attempt.piece.model.parent)

    def _run(self, selections: Sequence[Selection], *, mark_all: bool) -> list[Attempt | None]:
        longest = max(map(len, selections))
        self._say(f"Building parts of up to {longest} nodes ({self.builds} built so far)")
        record = record_values(self._subject, selections, mark_all)
        self._workers.complete(self._workers.step(record, self._trial))
        flows = []
        for selection in selections:
            self.builds += 1
            flows.append(self._flow(selection, mark_all, self._scratch / str(self.builds)))
        results = self._workers.gather(flows)
        self.failures += [str(each) for each in results if isinstance(each, JobFailure)]
        return [None if isinstance(each, JobFailure) else each for each in results]

    def _flow(self, selection: Selection, mark_all: bool, folder: Path) -> Flow[Attempt]:
        cut = cut_piece(self._subject, selection, mark_all, folder)
        piece = yield from self._workers.step(cut, self._trial)
        # A fault on the device can spoil a process. With an affinity, a failure ends the worker.
        run = RunPiece(self._runtime, piece)
        try:
            deviations = yield from self._workers.step(run, self._trial, affinity=folder)
        finally:
            self._workers.release(folder)
        return Attempt(piece, deviations, self._wrong_output(piece, deviations))
