"""Searches on from a sweep's winner, where its profile says that the time goes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from routetune.api.documents import SCHEMA, Document
from routetune.api.result import WORKDIR, SweepRef, SweepResult, find, read, winner_of
from routetune.api.sweep import start
from routetune.configs.errors import ConfigError, MachineError
from routetune.configs.values import PathLike
from routetune.search.listening import Listener, Progress, ignore
from routetune.search.refining import Race
from routetune.session.profiling import Profiler
from routetune.session.refining import Refiner
from routetune.session.session import reopened
from routetune.storage.folder import WorkFolder
from routetune.workers.executor import JobFailure


@dataclass(frozen=True)
class Refinement:
    """A sweep, the races of its winner's regions, and the sweep that followed from them."""

    before: SweepResult
    now: SweepResult | None
    """Of the old winner and the routes that the races gave. None if they gave no new one."""
    _races: Sequence[Race]
    notes: Sequence[str]

    def to_json(self) -> Document:
        """The document of `tune refine --json`."""
        return {
            "schema": SCHEMA,
            "before": {"sweep": self.before.id, "route": dict(self.before.require_winner().route)},
            "races": [_race(race) for race in self._races],
            "now": self.now.to_json() if self.now else None,
            "notes": list(self.notes),
        }


def refine(
    sweep: SweepRef = None, *, workdir: PathLike = WORKDIR, on_progress: Listener = ignore
) -> Refinement:
    """Race the forms of the regions furthest from their rooflines, then sweep the winning ones.

    Each rewrite is applied only at the sites where it won. The new sweep gates and times whole
    engines as any other does, with the old winner among them.
    """
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        record = find(ledger, sweep)
        trials = ledger.trials(record.id)
        winner = winner_of(record, trials)
        before = read(folder, ledger, record.id)
        if record.plan and record.plan.model.is_large:
            raise ConfigError("A model over 2 GB cannot be refined. Sweep its rewrites whole.")
        with reopened(record, folder, ledger) as session:
            profiler = Profiler(session, lambda doing: on_progress(Progress(doing)))
            try:
                found = Refiner(profiler).propose(winner)
            except JobFailure as failure:
                raise MachineError(f"{winner.route} could not be profiled: {failure}.") from None
    tried = {trial.route: trial.id for trial in trials}
    notes = [f"Trial {tried[r]} has tried {r} already." for r in found.routes if r in tried]
    untried = [route for route in found.routes if route not in tried]
    now = None
    if untried:
        settings = replace(
            record.settings,
            routes=" + ".join(str(route) for route in (winner.route, *untried) if route),
            backend=session.plan.backend.name,
            device=session.plan.backend.device,
            search="full",
            budget_s=None,
            max_trials=None,
        )
        now = start(settings, folder, on_progress)
    return Refinement(before, now, found.races, [*found.notes, *notes])


def _race(race: Race) -> Document:
    region = race.region
    return {
        "rewrite": region.rewrite,
        "site": region.kind,
        "description": region.description,
        "count": region.count,
        "gap_ms": region.gap_ms,
        "plain_ms": race.plain_ms,
        "rewritten_ms": race.rewritten_ms,
        "rewrite_wins": race.rewrite_wins,
        "failure": race.failure,
    }
