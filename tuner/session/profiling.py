"""Times a trial's layers, and sets each against the least that this device could take."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from routetune.configs.atomic import replacing
from routetune.configs.encoding import digest
from routetune.evaluators.analysis.roofline import Peaks, Work
from routetune.evaluators.backends.results import Layer
from routetune.search.listening import Say
from routetune.session.plan import Plan
from routetune.session.session import Session
from routetune.storage.trial_record import Trial
from routetune.workers.device_jobs import time_layers
from routetune.workers.executor import JobFailure
from routetune.workers.roofline_jobs import count_work, measure_copies, measure_products, name_nodes

_SHARE_WORTH_A_NOTE = 0.01
# A model that is all large products may run a little faster than the ones that were measured.
_PEAK_TOLERANCE = 1.25


class Profiler:
    """Profiles the trials of one open sweep."""

    def __init__(self, session: Session, say: Say) -> None:
        self.session = session
        self.say = say
        machine = session.plan.machine
        device = digest(machine.backend, machine.version, machine.hardware, machine.driver)
        self._peaks_file = session.folder.peaks / f"{device[:16]}.json"
        self.notes: list[str] = _notes_on_rebuilding(session.plan)

    def layers(self, trial: Trial) -> tuple[list[Layer], list[Work | None]]:
        """Each layer's time, and its work. Raises JobFailure if they cannot be timed."""
        self.say(f"Profiling {trial.route}")
        session = self.session
        model = session.model_of(trial)
        if model.sha256 != trial.model_sha256:
            self.notes.append(f"Rewriting {trial.route} now gives another model, shown here.")
        copy = session.scratch / f"named-{trial.id}" / "model.onnx"
        named = session.do(name_nodes(model.path, session.workload, copy), trial.id)
        layers = self._time_layers(trial, named)
        batch = int(trial.run_options["batch"]) if "batch" in trial.run_options else None
        try:
            work, unclaimed = session.do(
                count_work(named, layers, session.workload, batch), trial.id
            )
        except JobFailure as failure:
            self.notes.append(f"The layers of {trial.route} have no rooflines: {failure}.")
            return layers, [None] * len(layers)
        if unclaimed >= _SHARE_WORTH_A_NOTE:
            self.notes.append(
                f"The rooflines of {trial.route} leave out {unclaimed:.0%} of its arithmetic, "
                f"which {session.plan.backend.name} traces to no layer."
            )
        return layers, work

    def peaks(self, timed: Sequence[tuple[Layer, Work | None]], trial: int) -> Peaks | None:
        """The device's peaks for these layers, as the work folder keeps them or newly measured.

        None if not even a copy can be timed. Any failure is noted, and logged under `trial`.
        """
        known = [(layer, work) for layer, work in timed if work]
        peaks = self._stored_peaks()
        if peaks.copies and _beats_its_rooflines(known, peaks):
            peaks = Peaks()  # They were measured on a busy machine.
        precisions = {precision for _, work in known for precision in work.operations}
        completed = self._complete(peaks, precisions, trial)
        if completed and completed != peaks:
            with replacing(self._peaks_file) as draft:
                draft.write_bytes(msgspec.json.encode(completed))
        if completed and _beats_its_rooflines(known, completed):
            self.notes.append(
                "The layers beat their rooflines, so the device's peaks were measured too low. "
                "Stop other programs, and profile again."
            )
        return completed

    def _complete(self, peaks: Peaks, precisions: set[str], trial: int) -> Peaks | None:
        session = self.session
        backend, gpu_uuid = session.plan.backend, session.plan.machine.gpu_uuid
        copies, rates = peaks.copies, dict(peaks.operations_per_s)
        if not copies:
            self.say("Measuring the device's memory")
            try:
                copies = session.do(measure_copies(backend, gpu_uuid), trial)
            except JobFailure as failure:
                self.notes.append(f"There are no rooflines, since a copy was not timed: {failure}.")
                return None
        for precision in sorted(precisions - rates.keys()):
            self.say(f"Measuring the device's arithmetic in {precision}")
            try:
                rates[precision] = session.do(measure_products(backend, gpu_uuid, precision), trial)
            except JobFailure as failure:
                self.notes.append(f"The rooflines leave out {precision} arithmetic: {failure}.")
        return Peaks(rates, copies)

    def _stored_peaks(self) -> Peaks:
        try:
            return msgspec.json.decode(self._peaks_file.read_bytes(), type=Peaks)
        except (FileNotFoundError, msgspec.DecodeError):
            return Peaks()

    def _time_layers(self, trial: Trial, model: Path) -> list[Layer]:
        """Build a trial's model with profiling on, and time each layer."""
        session, engine = self.session, trial.engine_sha256
        assert trial.recipe is not None
        job = time_layers(
            session.plan.backend,
            model,
            {**session.builder.setup.options(trial.recipe), **trial.recipe.run_options},
            session.workload,
            session.scratch / f"profile-{trial.id}",
            session.plan.machine.gpu_uuid,
            session.folder.engines.cache_path(engine) if engine else None,
        )
        return session.do(job, trial.id)


def _notes_on_rebuilding(plan: Plan) -> list[str]:
    if not plan.times_kernels:
        return []
    unless = "" if plan.settings.ray else ", unless the timing cache still has its choices"
    return [
        "These layers are of a rebuild. TensorRT picks kernels by timing them, so they can differ "
        f"from those of the kept engine{unless}."
    ]


def _beats_its_rooflines(known: Sequence[tuple[Layer, Work]], peaks: Peaks) -> bool:
    rooflines_ms = sum(peaks.roofline(work).ms for _, work in known)
    return rooflines_ms > _PEAK_TOLERANCE * sum(layer.time_ms for layer, _ in known)
