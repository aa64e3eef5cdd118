"""Jobs that turn what the user has into an ONNX file and samples. They run on this machine."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from routetune.configs.errors import MachineError
from routetune.configs.settings import Settings
from routetune.evaluators.checkpoints.contents import Checkpoint
from routetune.workers import flows
from routetune.workers.executor import Job, JobFailure, Order
from routetune.workers.pool import LocalPool

T = TypeVar("T")
# A short --trial-timeout is meant for trials. A large model takes many minutes to export.
_LEAST_TIMEOUT_S = 3600.0


@dataclass(frozen=True)
class ListWeightFiles:
    """Finds the files that an ONNX model keeps its weights in."""

    model: Path
    doing = "reading the model"

    def run(self) -> list[str]:
        from routetune.evaluators.model import files

        return files.named_weight_files(self.model)


@dataclass(frozen=True)
class ExportCheckpoint:
    """Writes a checkpoint as ONNX into a new folder, once that is found to compute the same."""

    checkpoint: Checkpoint
    target: Path
    doing = "exporting the checkpoint"

    def run(self) -> None:
        from routetune.evaluators.checkpoints.exporting import export

        export(self.checkpoint, self.target)


@dataclass(frozen=True)
class PrepareRawData:
    """Stores text, images or audio as samples. Returns the settings with those in their place."""

    settings: Settings
    processor_folders: tuple[Path, ...]
    store: Path
    doing = "preparing the samples"

    def run(self) -> Settings:
        from routetune.evaluators.tasks.preparing import prepare

        return prepare(self.settings, self.processor_folders, self.store)


def run_here(job: Job[T], settings: Settings) -> T:
    """Run a job in a worker of its own, whose memory is free again before the first trial."""
    timeout_s = max(_LEAST_TIMEOUT_S, settings.trial_timeout_s)
    with tempfile.TemporaryDirectory() as logs, LocalPool(1) as pool:
        try:
            return flows.complete(pool, flows.step(Order(job, Path(logs, "log"), timeout_s)))
        except JobFailure as failure:
            raise MachineError(
                f"A worker stopped: {failure}. Free some memory, or raise --trial-timeout."
            ) from None
