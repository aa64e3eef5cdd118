"""What the parts of a running command share."""

from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from routetune.evaluators.samples.workload import Workload
from routetune.search.setup import Setup, digest
from routetune.storage.folder import WorkFolder
from routetune.storage.ledger import Ledger
from routetune.storage.records import Sweep, Trial
from routetune.workers.device_jobs import Engine
from routetune.workers.tasks import Executor, Job, Task

T = TypeVar("T")


def workload_of(setup: Setup, folder: WorkFolder, record: Sweep | None = None) -> Workload:
    """Given the sweep's record, this reads none of the user's files."""
    identity = record.identity if record else setup.identity
    return Workload(folder.workload(digest(identity)[:16]), setup.info)


@dataclass(frozen=True)
class Rig:
    sweep: str
    setup: Setup
    folder: WorkFolder
    ledger: Ledger
    executor: Executor

    @property
    def workload(self) -> Workload:
        return workload_of(self.setup, self.folder)

    @property
    def scratch(self) -> Path:
        return self.folder.scratch(self.sweep)

    def engine(self, trial: Trial) -> Engine:
        assert trial.engine_sha256 is not None
        return Engine(
            self.setup.backend,
            self.folder.engines,
            trial.engine_sha256,
            self.setup.run_options(trial.route),
            self.workload,
            self.setup.machine.gpu_uuid,
        )

    def task(
        self,
        job: Job[T],
        trial: Trial,
        *,
        seat: Hashable | None = None,
        shared_as: Hashable | None = None,
        alone: bool = False,
        one_device: bool = False,
    ) -> Task[T]:
        log = self.folder.log(self.sweep, trial.id)
        return Task(
            job, log, self.setup.settings.trial_timeout_s, seat, alone, shared_as, one_device
        )
