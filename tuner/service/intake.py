"""Checks each request in full before it is queued. One thread owns the workers that do it."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from routetune.api.documents import Document
from routetune.configs.settings import Settings
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.errors import ModelError, some
from routetune.service.signature import read_signature
from routetune.session.executors import SURVEY_WORKERS
from routetune.session.opening import with_workload
from routetune.session.planning import make_plan
from routetune.session.records import new_record
from routetune.session.resolving import resolved
from routetune.session.survey import run_all
from routetune.storage.folder import WorkFolder
from routetune.storage.sweep_record import SweepRecord
from routetune.workers.executor import JobFailure
from routetune.workers.pool import LocalPool


class Intake:
    """Reads uploaded models, and turns requests into sweeps."""

    def __init__(self, folder: WorkFolder, enqueue: Callable[[SweepRecord], None]) -> None:
        self._folder = folder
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
        self._signature(settings, has_reference=bool(settings.reference))
        try:
            with self._folder.active():
                return self._enqueued(settings)
        finally:
            self._pool.reset()  # A worker that probed the GPU would go on holding it.

    def _enqueued(self, settings: Settings) -> str:
        """Only the reference shows that the sizes and labels are right. The sweep reuses it."""
        with resolved(settings, self._folder, lambda doing: None, is_onnx=True) as prepared:
            plan = make_plan(prepared, self._pool, known=self._machines)
            record = new_record(with_workload(plan, self._folder, self._pool), [])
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
        "Sweep it from the command line, on the machine itself."
    )
    if may_use_tensorrt:
        message += " If TensorRT has it built in, give --inputs and --reference."
    return ModelError(message)
