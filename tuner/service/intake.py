"""Checks each request in full before it is queued. One thread owns the workers that do it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from routetune.api.documents import Document
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.data.raw import kinds
from routetune.evaluators.errors import ModelError, some
from routetune.service.signature import read_signature
from routetune.session.executors import SURVEY_WORKERS
from routetune.session.planning import make_plan
from routetune.session.records import new_record
from routetune.session.survey import run_all
from routetune.storage.sweep_record import SweepRecord
from routetune.workers.executor import JobFailure
from routetune.workers.pool import LocalPool


class Intake:
    """Reads uploaded models, and turns requests into sweeps."""

    def __init__(self, enqueue: Callable[[SweepRecord], None]) -> None:
        self._enqueue = enqueue
        self._thread = ThreadPoolExecutor(1)
        self._pool = LocalPool(SURVEY_WORKERS)
        self._machines: dict[Backend, Machine] = {}

    def read_signature(self, model: Path) -> Future[Document]:
        """A model's inputs. It is refused only if no settings could make it run here."""
        return self._thread.submit(self._signature, Settings(model=model), has_reference=True)

    def accept(self, settings: Settings) -> Future[str]:
        """Check the request in full. Once its id is known, the sweep is safely in the ledger."""
        return self._thread.submit(self._accept, settings)

    def close(self) -> None:
        self._thread.submit(self._pool.__exit__)
        self._thread.shutdown()

    def _accept(self, settings: Settings) -> str:
        _require_tensors(settings)
        self._signature(settings, has_reference=bool(settings.reference))
        try:
            plan = make_plan(settings, self._pool, known=self._machines)
        finally:
            self._pool.reset()  # A worker that probed the GPU would go on holding it.
        record = new_record(plan, [])
        self._enqueue(record)
        return record.id

    def _signature(self, settings: Settings, *, has_reference: bool) -> Document:
        assert settings.model is not None
        try:
            (signature,) = run_all(self._pool, [read_signature(settings.model)], settings)
        finally:
            self._pool.reset()
        if isinstance(signature, JobFailure):
            raise ModelError(f"{settings.model} could not be read: {signature}. Export it again.")
        if signature["custom_operators"]:
            asked = backends.candidates(settings.backend, settings.device)
            may_have_them = self._pool.has_gpu and any(each.has_own_operators for each in asked)
            if not (may_have_them and has_reference):
                raise _needs_plugin(signature["custom_operators"], may_use_tensorrt=may_have_them)
        return dict(signature)


def _needs_plugin(operators: list[str], *, may_use_tensorrt: bool) -> ModelError:
    message = (
        f"The model uses {some(operators)}, which needs a plugin, and the service takes none. "
        "Run `tune sweep --plugin LIBRARY` on the machine itself."
    )
    if may_use_tensorrt:
        message += " If TensorRT has it built in, give --inputs and --reference."
    return ModelError(message)


def _require_tensors(settings: Settings) -> None:
    for flag, sources in (("--inputs", settings.inputs), ("--calibration", settings.calibration)):
        if any(kinds.is_raw(source, settings.labels) for source in sources):
            raise ConfigError(
                f"{flag} holds text, images or audio, and the service takes only tensors. Send "
                ".npz or .npy files, or run `tune sweep` on the machine itself."
            )
