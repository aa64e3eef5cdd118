"""Makes again what an export needs and the work folder does not hold."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from routetune.configs.disk import StorageError
from routetune.configs.errors import MachineError, NoWinnerError
from routetune.search.trials import judged
from routetune.session.plan import Plan
from routetune.session.records import require_still_holds
from routetune.session.seal import is_whole
from routetune.session.session import Session, reopened
from routetune.session.workload import prepare_workload, workload_of
from routetune.storage.engines import copy_checked
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.sweep_record import SweepRecord
from routetune.storage.trial_record import Trial
from routetune.workers.executor import JobFailure
from routetune.workers.pool import LocalPool


def workload(sweep: str, plan: Plan, folder: WorkFolder) -> None:
    """Store the samples and references again, if they are gone or damaged."""
    if not is_whole(workload_of(plan, folder)):
        require_still_holds(sweep, plan, plan.machine)
        with folder.active(), LocalPool(1) as pool:
            prepare_workload(plan, folder, pool)


@contextmanager
def engine(
    record: SweepRecord, trial: Trial, folder: WorkFolder, ledger: Ledger
) -> Iterator[Trial]:
    """Build and gate again a loser whose engine was dropped, and keep it for a while."""
    with reopened(record, folder, ledger) as session:
        try:
            *_, rebuilt = session.evaluator(lambda doing: None).build_and_gate([trial.unmeasured()])
            rebuilt = judged(rebuilt, session.plan.criteria)
            if not rebuilt.is_eligible:
                raise NoWinnerError(f"Built again, trial {trial.id} fails: {rebuilt.reason}.")
            yield replace(rebuilt, speed=trial.speed, cost=trial.cost)
        finally:
            session.drop_new_engines()


def copy_model(
    sweep: str, plan: Plan, trial: Trial, folder: WorkFolder, ledger: Ledger, target: Path
) -> None:
    """Write the model that a trial was built from, as its hash shows it to be."""
    assert trial.recipe is not None and trial.model_sha256 is not None
    sha256 = trial.model_sha256
    if folder.models.has(sha256) and copy_checked(folder.models.files(sha256), sha256, target):
        return
    require_still_holds(sweep, plan, plan.machine)
    if trial.recipe.changes_nothing and copy_checked([plan.model_path], sha256, target):
        return
    workload(sweep, plan, folder)
    with folder.writer(sweep), LocalPool(1) as pool:
        try:
            model = Session(sweep, plan, folder, ledger, pool).model_of(trial)
        except JobFailure as failure:
            raise MachineError(f"The model could not be written: {failure}.") from None
        if model.sha256 != sha256:
            raise StorageError(
                "Its model is not stored, and rewriting no longer gives the one that was measured: "
                "routetune or onnx has changed. Export the engine, or sweep again in a new "
                "--workdir."
            )
        if not copy_checked(model.files, sha256, target):
            raise MachineError(f"{target} did not read back as it was written. Check the disk.")
