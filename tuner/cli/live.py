"""Shows progress on stderr: live on a terminal, and a line for each trial when piped."""

import sys
import time
from collections.abc import Collection

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from routetune.api import wording
from routetune.configs.notes import has_advice
from routetune.search.listening import Progress
from routetune.storage.states import TrialState

_STYLES = {TrialState.ELIGIBLE: "", TrialState.DUPLICATE: "dim", TrialState.INACCURATE: "yellow"}
_NOTES_SHOWN = 6


def display(*, holds_notes: bool = False) -> "PlainDisplay":
    """The display that suits stderr. It `holds_notes` that a verdict will show."""
    return LiveDisplay(holds_notes) if sys.stderr.isatty() else PlainDisplay(holds_notes)


class PlainDisplay:
    """Writes a line for each finished trial, and each note that the result will not show."""

    def __init__(self, holds_notes: bool) -> None:
        self._holds_notes = holds_notes
        self._held: list[str] = []
        self._told: set[str] = set()

    def update(self, progress: Progress) -> None:
        if (note := progress.note) and note not in self._told:
            self._told.add(note)
            if self._holds_notes and (progress.is_warning or has_advice(note)):
                self._held.append(note)
            else:
                self.write(note, "dim")
        if progress.forecast:
            self.write(progress.forecast, "bold")
        if trial := progress.finished:
            accuracy = f"loss {wording.loss(trial.loss)}"
            if trial.score is not None:
                accuracy = f"score {trial.score:.4g}"
            outcome = trial.status.replace("_", " ")
            if trial.is_eligible:
                outcome = f"{wording.figure(trial.median_ms)} ms, {accuracy}"
            route = wording.brief_route(trial.route)
            self.write(
                f"#{trial.id} {route}: {outcome} ({_tally(progress)} done)",
                _STYLES.get(trial.state, "red"),
            )

    def write(self, message: str, style: str) -> None:
        sys.stderr.write(wording.printable(message) + "\n")

    def close(self, notes_to_follow: Collection[str] = ()) -> None:
        for note in self._held:
            if note not in notes_to_follow:
                self.write(note, "dim")
        sys.stderr.flush()


class LiveDisplay(PlainDisplay):
    """Also keeps the notes, a bar, the time left and the best route on the screen."""

    def __init__(self, holds_notes: bool) -> None:
        super().__init__(holds_notes)
        self._progress = Progress("")
        self._started = self._heard = time.monotonic()
        self._spinner = Spinner("dots", style="cyan")
        console = Console(stderr=True)
        self._live = Live(
            console=console, get_renderable=self._render, transient=True, redirect_stdout=False
        )
        self._live.start()

    def update(self, progress: Progress) -> None:
        self._progress = progress
        self._heard = time.monotonic()
        super().update(progress)

    def write(self, message: str, style: str) -> None:
        self._live.console.print(Text(wording.printable(message), style))

    def close(self, notes_to_follow: Collection[str] = ()) -> None:
        self._live.stop()
        super().close(notes_to_follow)

    def _render(self) -> RenderableType:
        progress, now = self._progress, time.monotonic()
        self._spinner.update(text=Text(wording.printable(progress.doing)))
        if progress.sweep is None:
            return self._spinner
        timing = f"{wording.duration(now - self._started)} so far"
        if progress.remaining_s is not None:
            left_s = max(1, progress.remaining_s - (now - self._heard))
            timing += (
                f", {'about' if progress.total else 'at least'} {wording.duration(left_s)} left"
            )
        bar = Table.grid(padding=(0, 2))
        bar.add_row(
            ProgressBar(progress.total, progress.done, 24),
            Text(f"{_tally(progress)} routes"),
            Text(timing, "dim"),
        )
        notes = (Text(wording.printable(note), "dim") for note in self._held[-_NOTES_SHOWN:])
        return Group(Text(), *notes, bar, _best(progress), self._spinner)


def _tally(progress: Progress) -> str:
    return f"{progress.done} of {progress.total}" if progress.total else str(progress.done)


def _best(progress: Progress) -> Text:
    best, default = progress.best, progress.default
    if best is None:
        return Text("No eligible engine yet", "dim")
    gain = ""
    if default and default.cost and best.cost and best.id != default.id:
        gain = f", about {default.cost / best.cost:.1f}× the default"
    route, time_ms = wording.brief_route(best.route), wording.figure(best.median_ms)
    return Text(f"Best so far: {route}, {time_ms} ms{gain}", "bold green")
