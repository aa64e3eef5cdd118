"""What a sweep's measurements hold for, and the refusal when that has changed."""

import hashlib
import json
from dataclasses import fields, replace
from pathlib import Path

from routetune.configs.disk import StorageError
from routetune.configs.settings import Settings
from routetune.configs.sources import is_function
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.gate.scores import stored
from routetune.evaluators.model import layout
from routetune.evaluators.model.fingerprint import (
    fingerprint,
    function_files,
    sources_fingerprint,
)
from routetune.evaluators.model.specs import ModelInfo
from routetune.session.plan import Plan
from routetune.storage.sweep_record import Identity

_WORDS = {
    "calibration": "calibration samples",
    "gate_code": "metric's code",
    "score": "score or its labels",
}
# The others are hashes, which would tell a reader nothing.
_READABLE = ("runtime", "device", "driver")


def identity_of(settings: Settings, machine: Machine, model: ModelInfo) -> Identity:
    """Hash the user's files as they are now."""
    assert settings.model is not None
    models, weights = source_files(settings.model, model)
    identity = Identity(
        model=fingerprint(models),
        weight_files=fingerprint(weights),
        plugins=fingerprint([Path(library) for library in settings.plugins]),
        inputs=_inputs(settings, model),
        reference=sources_fingerprint(settings.reference),
        calibration=sources_fingerprint(settings.calibration),
        gate_code=fingerprint(function_files(settings.metric.values())),
        seed=settings.seed,
        runtime=f"{machine.backend} {machine.version}",
        device=machine.hardware,
        driver=machine.driver,
        score=stored.fingerprint(settings) if settings.score else "",
    )
    return _of_examples(identity, settings) if model.parts else identity


def identity_to_run(plan: Plan) -> Identity:
    """The recorded identity, with what running a stored engine depends on as it is now."""
    machine, has_own_score = plan.machine, is_function(plan.settings.score or "")
    return replace(
        plan.identity,
        score=stored.fingerprint(plan.settings) if has_own_score else plan.identity.score,
        plugins=fingerprint([Path(library) for library in plan.settings.plugins]),
        runtime=f"{machine.backend} {machine.version}",
        device=machine.hardware,
        driver=machine.driver,
    )


def source_files(path: Path, model: ModelInfo) -> tuple[list[Path], list[Path]]:
    """A model's ONNX files, and those that hold its weights."""
    return layout.onnx_files(path), [layout.folder_of(path) / name for name in model.weight_files]


def _of_examples(identity: Identity, settings: Settings) -> Identity:
    """Examples and their labels lie in folders that are named by their hashes."""
    assert settings.processor_folder is not None
    inputs = f"{Path(settings.inputs[0].path).name} {settings.processor_folder.name}"
    calibration = " ".join(Path(source.path).name for source in settings.calibration)
    return replace(
        identity, inputs=inputs, reference="", calibration=calibration, gate_code="", score=""
    )


def require_unchanged(sweep: str, then: Identity, now: Identity) -> None:
    """Refuse, naming each change, if the measurements no longer hold."""
    changes = []
    for name in (field.name for field in fields(Identity)):
        old, new = getattr(then, name), getattr(now, name)
        if old != new:
            words = _WORDS.get(name, name.replace("_", " "))
            changes.append(
                f"the {words} (from {old} to {new})" if name in _READABLE else f"the {words}"
            )
    if changes:
        raise StorageError(
            f"Sweep {sweep} no longer holds, because of a change in {' and '.join(changes)}. "
            "Undo the change, or start a new sweep."
        )


def _inputs(settings: Settings, model: ModelInfo) -> str:
    """The files, and what the user's functions gave. Stored sweeps are compared by this hash."""
    parts = [sources_fingerprint(settings.inputs), model.yielded_sha256]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
