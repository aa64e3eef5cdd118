"""Times a trial's layers, and sets each against the least that this device could take."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import msgspec

from routetune.configs.encoding import digest
from routetune.evaluators.diagnosis.floors import Peaks, Work
from routetune.evaluators.results import Layer
from routetune.session.plan import Plan
from routetune.session.session import Say, Session
from routetune.session.workload import workload_of
from routetune.storage.engines import replacing, with_weights
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import TrialRecord
from routetune.workers.floor_jobs import CountWork, MeasureCopies, MeasureProducts, NameNodes
from routetune.workers.tasks import Executor, Job, TaskFailure
from routetune.workers.workers import Workers

T = TypeVar("T")
_SHARE_WORTH_A_NOTE = 0.01


class Profiler:
    """Profiles the trials of one open sweep."""

    def __init__(
        self,
        sweep: str,
        plan: Plan,
        folder: WorkFolder,
        session: Session,
        executor: Executor,
        say: Say,
    ) -> None:
        self._plan = plan
        self._session = session
        self._say = say
        self._scratch = folder.scratch(sweep)
        self._workload = workload_of(plan, folder)
        self._workers = Workers(executor, partial(folder.log, sweep), plan.settings.trial_timeout_s)
        machine = plan.machine
        device = digest(machine.backend, machine.version, machine.hardware, machine.driver)
        self._peaks_file = folder.peaks / f"{device[:16]}.json"
        self.notes: list[str] = []

    def layers(self, trial: TrialRecord) -> tuple[list[Layer], list[Work | None]]:
        """Each layer's time, and its work. Raises TaskFailure if they cannot be timed."""
        self._say(f"Profiling {trial.route}")
        model = self._session.model_of(trial)
        if model.sha256 != trial.model_sha256:
            self.notes.append(f"Rewriting {trial.route} now gives another model, shown here.")
        copy = self._scratch / f"named-{trial.id}" / "model.onnx"
        named = self._do(NameNodes(model.path, self._workload, copy), trial.id)
        layers = self._session.time_layers(trial, replace(model, files=with_weights(named)))
        batch = int(trial.run_options["batch"]) if "batch" in trial.run_options else None
        try:
            work, unclaimed = self._do(CountWork(named, layers, self._workload, batch), trial.id)
        except TaskFailure as failure:
            self.notes.append(f"The layers of {trial.route} have no floors: {failure}.")
            return layers, [None] * len(layers)
        if unclaimed >= _SHARE_WORTH_A_NOTE:
            self.notes.append(
                f"The floors of {trial.route} leave out {unclaimed:.0%} of its arithmetic, which "
                f"{self._plan.backend.name} traces to no layer."
            )
        return layers, work

    def peaks(self, precisions: Iterable[str], trial: int) -> Peaks | None:
        """The device's peaks. Those that the work folder lacks are measured, and kept there.

        None if not even a copy can be timed. Any failure is noted, and logged under `trial`.
        """
        backend, gpu_uuid = self._plan.backend, self._plan.machine.gpu_uuid
        stored = self._stored_peaks()
        copies, rates = stored.copies, dict(stored.operations_per_s)
        if not copies:
            self._say("Measuring the device's memory")
            try:
                copies = self._do(MeasureCopies(backend, gpu_uuid), trial)
            except TaskFailure as failure:
                self.notes.append(f"There are no floors, since a copy was not timed: {failure}.")
                return None
        for precision in sorted(set(precisions) - rates.keys()):
            self._say(f"Measuring the device's arithmetic in {precision}")
            try:
                rates[precision] = self._do(MeasureProducts(backend, gpu_uuid, precision), trial)
            except TaskFailure as failure:
                self.notes.append(f"The floors leave out {precision} arithmetic: {failure}.")
        peaks = Peaks(rates, copies)
        if peaks != stored:
            with replacing(self._peaks_file) as draft:
                draft.write_bytes(msgspec.json.encode(peaks))
        return peaks

    def _stored_peaks(self) -> Peaks:
        try:
            return msgspec.json.decode(self._peaks_file.read_bytes(), type=Peaks)
        except (FileNotFoundError, msgspec.DecodeError):
            return Peaks()

    def _do(self, job: Job[T], trial: int) -> T:
        return self._workers.complete(self._workers.step(job, trial))
