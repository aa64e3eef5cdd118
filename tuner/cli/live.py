"""Shows progress on stderr: live on a terminal, and a line for each trial when piped."""

import sys
import time

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from routetune.report import text
from routetune.search.listening import Progress
from routetune.search.snapshot import Status

_STYLES = {Status.ELIGIBLE: "", Status.DUPLICATE: "dim", Status.INACCURATE: "yellow"}


def display() -> "PlainDisplay":
    """The display that suits stderr."""
    return LiveDisplay() if sys.stderr.isatty() else PlainDisplay()


class PlainDisplay:
    """Writes a line for each note and each finished trial."""

    def update(self, progress: Progress) -> None:
        if progress.note:
            self.write(progress.note, "dim")
        if trial := progress.finished:
            accuracy = f"loss {text.loss(trial.loss)}"
            if trial.score is not None:
                accuracy = f"score {trial.score:.4g}"
            passed = f"{text.figure(trial.median_ms)} ms, {accuracy}"
            outcome = (
                passed if trial.status == Status.ELIGIBLE else f"{trial.status}, {trial.reason}"
            )
            self.write(
                f"[{_tally(progress)}] {trial.route}: {outcome}", _STYLES.get(trial.status, "red")
            )

    def write(self, message: str, style: str) -> None:
        sys.stderr.write(text.printable(message) + "\n")

    def close(self) -> None:
        sys.stderr.flush()


class LiveDisplay(PlainDisplay):
    """Also keeps a bar, the time left and the best route on the screen."""

    def __init__(self) -> None:
        self._progress, self._heard = Progress(""), time.monotonic()
        self._started, self._spinner = self._heard, Spinner("dots", style="cyan")
        console = Console(stderr=True)
        self._live = Live(
            console=console, get_renderable=self._render, transient=True, redirect_stdout=False
        )
        self._live.start()

    def update(self, progress: Progress) -> None:
        self._progress, self._heard = progress, time.monotonic()
        super().update(progress)

    def write(self, message: str, style: str) -> None:
        self._live.console.print(Text(text.printable(message), style))

    def close(self) -> None:
        self._live.stop()

    def _render(self) -> RenderableType:
        progress, now = self._progress, time.monotonic()
        self._spinner.update(text=Text(text.printable(progress.doing)))
        if progress.sweep is None:
            return self._spinner
        timing = f"{text.duration(now - self._started)} so far"
        if progress.remaining_s is not None:
            left_s = max(1, progress.remaining_s - (now - self._heard))
            timing += f", {'about' if progress.total else 'at least'} {text.duration(left_s)} left"
        bar = Table.grid(padding=(0, 2))
        bar.add_row(
            ProgressBar(progress.total, progress.done, 24),
            Text(f"{_tally(progress)} routes"),
            Text(timing, "dim"),
        )
        return Group(Text(), bar, _best(progress), self._spinner)


def _tally(progress: Progress) -> str:
    return f"{progress.done}/{progress.total}" if progress.total else str(progress.done)


def _best(progress: Progress) -> Text:
    best, default = progress.best, progress.default
    if best is None:
        return Text("No eligible engine yet", "dim")
    gain = ""
    if default and default.cost and best.cost and best.id != default.id:
        gain = f", {default.cost / best.cost:.2f}× the default"
    return Text(f"Best so far: {best.route}, {text.figure(best.median_ms)} ms{gain}", "bold green")
