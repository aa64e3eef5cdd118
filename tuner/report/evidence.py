"""Gathers what the report and the page show, beyond a sweep's JSON."""

from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from routetune.api.profile import last_profile
from routetune.api.result import SweepRef, read
from routetune.configs.flags import command_line
from routetune.evaluators import backends
from routetune.report import text
from routetune.report.reasons import Document
from routetune.routes.knobs import Stage
from routetune.session.records import recorded_plan
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial


@dataclass(frozen=True)
class Evidence:
    """A sweep's JSON, with what only a report shows."""

    sweep: Document
    command: str
    samples: dict[int, list[float]]
    """Each finalist's latencies in the finals."""
    usage: list[str]
    """The run settings that the winner was measured with, and then what else its engine needs."""
    profile: Document | None
    """The document of the last `tune profile` of its winner."""

    @property
    def name(self) -> str:
        return Path(self.sweep["model"]).name


def gather(folder: WorkFolder, ledger: Ledger, sweep: SweepRef) -> Evidence:
    """Read a sweep's evidence from its work folder."""
    result = read(folder, ledger, sweep)
    record = ledger.sweep(result.id)
    finalists = record.finals.finalists if record.finals else ()
    samples = {f.id: [ms for each in f.rounds for ms in each.latencies_ms] for f in finalists}
    usage = []
    if result.winner and record.plan and not record.has_parts:
        winner = next(each for each in ledger.trials(record.id) if each.id == result.winner.id)
        usage = _usage(record, winner, folder)
    profile = last_profile(folder, record)
    return Evidence(result.to_json(), command_line(record.settings), samples, usage, profile)


def _usage(record: SweepRecord, winner: Trial, folder: WorkFolder) -> list[str]:
    plan = recorded_plan(record)
    knobs = (knob for knob in plan.catalog.knobs.values() if knob.stage is Stage.RUN)
    settings = text.route({knob.name: knob.default for knob in knobs} | dict(winner.run_options))
    sha256 = str(winner.engine_sha256)
    if not folder.engines.has(sha256):
        return [settings, f"Its engine is gone. `tune resume {record.id}` builds it again."]
    engine = folder.engines.path(sha256)
    options = tuple(winner.run_options.items())
    return [settings, *_needs(plan.machine.backend, plan.machine.device, engine, options)]


@lru_cache
def _needs(name: str, device: str, engine: Path, options: tuple[tuple[str, str], ...]) -> list[str]:
    """This reads the whole engine, and a page asks again every few seconds."""
    (backend,) = backends.candidates(name, device)
    return backend.engine_needs(engine, dict(options))
