"""Jobs that turn what the user has into an ONNX file and samples. They run on this machine."""

import tempfile
from pathlib import Path
from typing import TypeVar

from routetune.configs.errors import MachineError
from routetune.configs.settings import Settings
from routetune.evaluators.checkpoints.contents import Checkpoint
from routetune.workers.executor import Job, JobFailure, job
from routetune.workers.flows import Workers
from routetune.workers.pool import LocalPool

T = TypeVar("T")
# A short --trial-timeout is meant for trials. A large model takes many minutes to export.
_LEAST_TIMEOUT_S = 3600.0


@job("reading the model")
def list_weight_files(model: Path) -> list[str]:
    """Find the files that an ONNX model keeps its weights in."""
    from routetune.evaluators.model import files

    return files.named_weight_files(model)


@job("reading the checkpoint's settings")
def vet_checkpoint(checkpoint: Checkpoint, for_raw_data: bool, task: str | None) -> None:
    """Refuse a checkpoint whose settings show that it cannot be swept. It reads no weights."""
    from routetune.evaluators.checkpoints.vetting import require_exportable

    require_exportable(checkpoint, for_raw_data=for_raw_data, task=task)


@job("exporting the checkpoint")
def export_checkpoint(checkpoint: Checkpoint, target: Path) -> None:
    """Write a checkpoint as ONNX into a new folder, once that is found to compute the same."""
    from routetune.evaluators.checkpoints.exporting import export

    export(checkpoint, target)


@job("preparing the samples")
def prepare_raw_data(
    settings: Settings, processor_folders: tuple[Path, ...], store: Path
) -> Settings:
    """Store text, images or audio as samples. Return the settings with those in their place."""
    from routetune.evaluators.tasks.preparing import prepare

    return prepare(settings, processor_folders, store)


def run_here(work: Job[T], settings: Settings) -> T:
    """Run a job in a worker of its own, whose memory is free again before the first trial."""
    timeout_s = max(_LEAST_TIMEOUT_S, settings.trial_timeout_s)
    with tempfile.TemporaryDirectory() as logs, LocalPool(1) as pool:
        workers = Workers(pool, lambda trial: Path(logs, "log"), timeout_s)
        try:
            return workers.complete(workers.step(work, 0))
        except JobFailure as failure:
            raise MachineError(
                f"A worker stopped: {failure}. Free some memory, or raise --trial-timeout."
            ) from None
