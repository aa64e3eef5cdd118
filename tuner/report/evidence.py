"""Gathers what the report and the page show, beyond a sweep's summary."""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from routetune.api import wording
from routetune.api.documents import Document
from routetune.api.profile import last_profile
from routetune.api.result import SweepRef, find, read
from routetune.api.summary import paths
from routetune.api.summary.model import Advice, Kind, Statement, Summary
from routetune.configs.flags import command_line
from routetune.evaluators import backends
from routetune.routes.knobs import Stage
from routetune.session.records import recorded_plan
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial

# For advice that comes with a sentence, which the report has said already.
_LABELS = {"compare": "Time it again", "resume": "Build it again", "show": "See a part's own sweep"}


@dataclass(frozen=True)
class Evidence:
    """A sweep's summary and its JSON, with what only a report shows."""

    summary: Summary
    sweep: Document
    command: str
    """The one that repeats the sweep."""
    where: tuple[str, ...]
    """The flag and the value that its commands need, to find the work folder."""
    samples: dict[int, list[float]]
    """Each finalist's latencies in the finals."""
    usage: list[str]
    """The run settings that the winner was measured with, and then what else its engine needs."""
    profile: Document | None
    """The document of the last `tune profile` of its winner."""

    @property
    def name(self) -> str:
        return self.summary.model

    @property
    def date(self) -> str:
        """When it was begun."""
        return f"{datetime.fromisoformat(self.sweep['created']):%Y-%m-%d %H:%M} UTC"

    @property
    def commands(self) -> list[tuple[str, str]]:
        """Each piece of advice, with its line to paste."""
        labels = {
            advice.command(self.where): each.text
            if each.kind is Kind.NEXT
            else _LABELS[advice.verb]
            for each in self.summary.statements
            if (advice := each.advice) and advice.works(self.where)
        }
        return [(label, command) for command, label in labels.items()]


def gather(
    folder: WorkFolder, ledger: Ledger, sweep: SweepRef, where: tuple[str, ...] | None = None
) -> Evidence:
    """Read a sweep's evidence. With a `--server` or no `where`, it names no path."""
    result = read(folder, ledger, sweep)
    record = find(ledger, result)
    finalists = record.finals.finalists if record.finals else ()
    samples = {f.id: [ms for each in f.rounds for ms in each.latencies_ms] for f in finalists}
    profile = last_profile(folder, record)
    usage, more = [], []
    if (winner := result.winner) and not record.has_parts:
        usage = _usage(record, winner, folder)
        if not folder.engines.has_all(winner.stored_engines):
            gone = "The winner's engine is gone, and must be built again."
            more.append(Statement(Kind.WARNING, gone, Advice("resume", record.id)))
        elif profile is None:
            more.append(Statement(Kind.NEXT, "Time each layer", Advice("profile", record.id)))
    summary = replace(result.summary, statements=[*result.summary.statements, *more])
    command = command_line(record.settings)
    if where is None or "--server" in where:
        command = paths.remover(record.settings, folder.root)(command)
    return Evidence(summary, result.to_json(), command, where or (), samples, usage, profile)


def _usage(record: SweepRecord, winner: Trial, folder: WorkFolder) -> list[str]:
    plan = recorded_plan(record)
    knobs = (knob for knob in plan.catalog.knobs.values() if knob.stage is Stage.RUN)
    settings = wording.route({knob.name: knob.default for knob in knobs} | dict(winner.run_options))
    sha256 = str(winner.engine_sha256)
    if not folder.engines.has(sha256):
        return [settings]
    engine = folder.engines.path(sha256)
    options = tuple(winner.run_options.items())
    return [settings, *_needs(plan.machine.backend, plan.machine.device, engine, options)]


@lru_cache
def _needs(name: str, device: str, engine: Path, options: tuple[tuple[str, str], ...]) -> list[str]:
    """This reads the whole engine, and a page asks again every few seconds."""
    (backend,) = backends.candidates(name, device)
    return backend.engine_needs(engine, dict(options))
