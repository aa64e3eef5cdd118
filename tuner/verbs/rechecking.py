"""After an upgrade: does the old winner still win on this machine?"""

from dataclasses import dataclass, replace
from typing import Any

from routetune.evaluators.model.fingerprint import fingerprint
from routetune.routes.errors import RouteError
from routetune.search.progress import Listener, ignore
from routetune.storage.errors import StorageError
from routetune.storage.folder import WorkFolder
from routetune.verbs import sweeping
from routetune.verbs.errors import NoWinnerError
from routetune.verbs.reading import WORKDIR, PathLike, SweepRef, id_of, read
from routetune.verbs.reopening import recorded_setup
from routetune.verbs.results import SweepResult


@dataclass(frozen=True)
class Recheck:
    before: SweepResult
    now: SweepResult
    """A new sweep of the old winner's route and the default."""

    @property
    def still_wins(self) -> bool:
        winner = self.now.winner
        return winner is not None and winner.route == self.before.require_winner().route

    def to_json(self) -> dict[str, Any]:
        before = self.before.to_json()
        kept = {key: before[key] for key in ("sweep", "speedup", "machine")}
        route = dict(self.before.require_winner().route)
        return self.now.to_json() | {
            "still_wins": self.still_wins,
            "before": kept | {"route": route},
        }


def recheck(
    sweep: SweepRef = None, *, workdir: PathLike = WORKDIR, on_progress: Listener = ignore
) -> Recheck:
    """Build, gate and time the winner's route and the default afresh. The old sweep is kept."""
    folder = WorkFolder.at(workdir)
    with folder.ledger() as ledger:
        record = ledger.sweep(id_of(sweep))
        record = ledger.sweep(record.setup.get("recheck_of", record.id))
        before = read(folder, ledger, record.id)
    route, setup = str(before.require_winner().route), recorded_setup(record)
    if fingerprint([setup.model]) != record.identity["the model"]:
        raise StorageError(f"{setup.model} has changed since sweep {record.id}. Sweep it afresh.")
    settings = replace(
        setup.settings,
        routes="precision=fp32" if route == "default" else route,
        backend=setup.backend.name,
        device=setup.backend.device,
        search="full",
        budget_s=None,
        max_trials=None,
    )
    try:
        now = sweeping.start(settings, folder, on_progress, origin={"recheck_of": record.id})
    except RouteError as error:
        raise NoWinnerError(f"The old winner's route cannot be built here. {error}") from None
    return Recheck(before, now)
