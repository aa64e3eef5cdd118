"""Writes a sweep's winner as a model repository for Triton Inference Server."""

import os
import re
from contextlib import ExitStack
from pathlib import Path, PurePosixPath

from routetune.configs.atomic import new_folder, replacing
from routetune.configs.encoding import digest
from routetune.configs.errors import ConfigError
from routetune.configs.settings import Settings
from routetune.evaluators.backends.base import Options
from routetune.evaluators.checkpoints.contents import PROGRAM, WEIGHTS
from routetune.evaluators.errors import some
from routetune.formats import protobuf_text
from routetune.formats.triton_config import config
from routetune.session.plan import Plan
from routetune.session.workload import workload_of
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import Trial

_MARK = "# Written by routetune."


def write(plan: Plan, winner: Trial, folder: WorkFolder, repository: Path) -> None:
    """Write the model's folder. A new one appears whole, or not at all."""
    assert winner.engine_sha256 is not None
    home = repository / model_name(plan.settings)
    sources = _sources(plan)
    _require_room(home, sources)
    engine, *_ = folder.engines.intact_files(winner.engine_sha256)
    workload = workload_of(plan, folder)
    outputs = workload.reference(workload.timed_index())
    timed_shapes = {name: value.shape for name, value in outputs.items()}
    message = config(plan, winner.run_options, engine, timed_shapes)
    machine = plan.machine
    measured = f"# Measured with {machine.backend} {machine.version} on {machine.hardware}."
    lines = [_MARK, measured, *sources, *protobuf_text.lines(message), ""]
    with ExitStack() as stack:
        if not home.exists():
            home = stack.enter_context(new_folder(home))
        engine_path = home / "1" / f"model.{plan.backend.engine_suffix}"
        with replacing(home / "config.pbtxt") as draft:  # It is published after the engine.
            draft.write_text("\n".join(lines), "utf-8")
            folder.engines.export(winner.engine_sha256, engine_path)


def model_name(settings: Settings) -> str:
    """The name of the hub repository, checkpoint or file, in the letters that Triton takes."""
    source = PurePosixPath(_as_named(settings))
    is_checkpoint = source.name in WEIGHTS
    if settings.hub:
        _, name, *file = source.parts
        if file and not is_checkpoint and source.stem != "model":
            name += f"_{source.stem}"
    elif is_checkpoint:
        name = source.parent.name
    elif source.suffix.lower() == PROGRAM or settings.as_given().model == settings.model:
        name = source.stem
    else:  # A dot in a folder's name, as in Qwen2.5-0.5B, begins no suffix.
        name = source.name
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_-") or "model"


def _as_named(settings: Settings) -> str:
    """The model as the user named it, at any revision."""
    if settings.hub:
        return re.sub(r"@[^/]*", "", settings.hub, count=1)
    return os.path.normpath(str(settings.as_given().model))


def _sources(plan: Plan) -> list[str]:
    """Comments that tell a model again: by its place once retrained, or its content once moved."""
    return [
        f"# Model's place: {digest(_as_named(plan.settings))[:16]}",
        f"# Model's content: {digest(plan.identity.model, plan.identity.weight_files)[:16]}",
    ]


def _require_room(home: Path, sources: list[str]) -> None:
    """Only an earlier export of the same model is replaced."""
    if home.parent.exists() and not home.parent.is_dir():
        raise ConfigError(f"{home.parent} is not a folder. Choose another -o.")
    if not home.exists():
        return
    path = home / "config.pbtxt"
    lines = path.read_text("utf-8", "replace").splitlines() if path.is_file() else []
    if _MARK not in lines[:1]:
        raise ConfigError(
            f"{home} is in the way, and routetune did not write it. Choose another -o."
        )
    if not any(source in lines for source in sources):
        raise ConfigError(
            f"{home} was exported from another model, or by an earlier routetune. Rename that "
            "folder to keep it, delete it to replace it, or choose another -o."
        )


def caveats(plan: Plan, options: Options) -> list[str]:
    """Where Triton will not run an engine as it was measured, or needs more."""
    serving = plan.backend.triton_serving(options)
    found = list(serving.caveats)
    if plan.model.plugins:
        found.append("Have Triton load the same plugins.")
    if serving.has_defaults and any(spec.default is not None for spec in plan.model.inputs):
        found.append("Triton does not batch the requests of a model that has an optional input.")
    scalars = [spec.name for spec in (*plan.model.inputs, *plan.model.outputs) if spec.dims == ()]
    if scalars and serving.has_profiles:
        found.append(
            f"Triton takes scalars only from ONNX Runtime. Export the model with {some(scalars)} "
            "in the shape [1]."
        )
    elif scalars:
        found.append(f"Triton has no scalars: {some(scalars)} will have the shape [1].")
    return found
