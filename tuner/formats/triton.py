"""Writes a sweep's winner as a model repository for Triton Inference Server."""

import re
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from routetune.configs.atomic import new_folder, replacing
from routetune.configs.errors import ConfigError
from routetune.evaluators.backends.base import Options, TritonServing
from routetune.evaluators.errors import some
from routetune.evaluators.model.specs import ModelInfo, Profile, TensorSpec
from routetune.formats import protobuf_text
from routetune.formats.protobuf_text import Word
from routetune.session.plan import Plan
from routetune.session.workload import workload_of
from routetune.storage.folder import WorkFolder
from routetune.storage.trial_record import Trial

_MARK = "# Written by routetune."

Shapes = Mapping[str, tuple[int, ...]]


def write(plan: Plan, winner: Trial, folder: WorkFolder, repository: Path) -> None:
    """Write the model's folder. A new one appears whole, or not at all."""
    assert winner.recipe is not None and winner.engine_sha256 is not None
    home = repository / model_name(plan)
    config_path = home / "config.pbtxt"
    is_ours = config_path.is_file() and config_path.read_bytes().startswith(_MARK.encode())
    if (repository.exists() and not repository.is_dir()) or (home.exists() and not is_ours):
        raise ConfigError(
            f"{home} is in the way, and routetune did not write it. Choose another -o."
        )
    folder.engines.intact_files(winner.engine_sha256)
    workload = workload_of(plan, folder)
    outputs = workload.reference(workload.timed_index())
    timed_shapes = {name: value.shape for name, value in outputs.items()}
    has_static_shapes = "static_shapes" in winner.recipe.rewrites
    message = config(plan, winner.run_options, timed_shapes, has_static_shapes=has_static_shapes)
    machine = plan.machine
    measured = f"# Measured with {machine.backend} {machine.version} on {machine.hardware}."
    lines = [_MARK, measured, *protobuf_text.lines(message), ""]
    with ExitStack() as stack:
        if not home.exists():
            home = stack.enter_context(new_folder(home))
        engine_path = home / "1" / f"model.{plan.backend.engine_suffix}"
        with replacing(home / config_path.name) as draft:  # It is published after the engine.
            draft.write_text("\n".join(lines), "utf-8")
            folder.engines.export(winner.engine_sha256, engine_path)


def model_name(plan: Plan) -> str:
    """The model's file name, in the letters that Triton takes."""
    return re.sub(r"[^A-Za-z0-9_-]+", "_", plan.model_path.stem).strip("_-") or "model"


def caveats(plan: Plan, options: Options) -> list[str]:
    """Where Triton will not run an engine as it was measured, or needs more."""
    serving = plan.backend.triton_serving(options)
    found = list(serving.caveats)
    if plan.model.plugins:
        found.append("Have Triton load the same plugins.")
    scalars = [spec.name for spec in (*plan.model.inputs, *plan.model.outputs) if spec.dims == ()]
    if scalars and serving.has_profiles:
        found.append(
            f"Triton takes scalars only from ONNX Runtime. Export the model with {some(scalars)} "
            "in the shape [1]."
        )
    elif scalars:
        found.append(f"Triton has no scalars: {some(scalars)} will have the shape [1].")
    return found


def config(
    plan: Plan, options: Options, timed_shapes: Shapes, *, has_static_shapes: bool = False
) -> dict[str, Any]:
    """The config of an engine with these run options. `timed_shapes` are those of its outputs."""
    model, profile = plan.model, plan.model.profile
    serving = plan.backend.triton_serving(options)
    is_static = has_static_shapes or (
        serving.has_profiles and profile.is_one_point and not profile.values
    )
    timed_batch = largest_batch = 0
    if _can_batch(model, timed_shapes):
        timed_batch = int(options.get("batch", next(iter(profile.opt.values()))[0]))
        # A latency bound was shown to hold only up to the winner's own batch.
        is_by_throughput = plan.settings.objective == "throughput"
        largest_batch = timed_batch if is_by_throughput else profile.batches[-1]
    first_axis = 1 if largest_batch else 0  # Triton leaves the batch out.
    is_batched = largest_batch > 0
    inputs = [
        _tensor(spec, _input_dims(spec, profile)[first_axis:], serving, is_batched)
        for spec in model.inputs
    ]
    outputs = [
        _tensor(
            spec,
            _output_dims(spec, timed_shapes[spec.name], is_static)[first_axis:],
            serving,
            is_batched,
        )
        for spec in model.outputs
    ]
    group: dict[str, Any] = {
        "count": int(options.get("streams", 1)),
        "kind": Word("KIND_CPU" if plan.backend.device == "cpu" else "KIND_GPU"),
    }
    if serving.has_profiles and len(model.profiles) > 1:
        group["profile"] = [str(number) for number in range(len(model.profiles))]
    message = {
        "name": model_name(plan),
        "platform": serving.platform,
        "max_batch_size": largest_batch,
        "input": inputs,
        "output": outputs,
        "instance_group": group,
        "optimization": dict(serving.optimization),
        "parameters": [
            {"key": key, "value": {"string_value": value}}
            for key, value in serving.parameters.items()
        ],
    }
    if largest_batch > 1:
        message["dynamic_batching"] = {"preferred_batch_size": timed_batch}
    return message


def _can_batch(model: ModelInfo, timed_shapes: Shapes) -> bool:
    """Whether every input and output has the batch first, and the batch can be 1."""
    profile = model.profile
    if 1 not in profile.batches or len(profile.batched) != len(model.inputs):
        return False
    batch = next(iter(profile.opt.values()))[:1]
    return all(
        spec.dims and not isinstance(spec.dims[0], int) and timed_shapes[spec.name][:1] == batch
        for spec in model.outputs
    )


def _input_dims(spec: TensorSpec, profile: Profile) -> list[int]:
    bounds = zip(profile.min[spec.name], profile.max[spec.name], strict=True)
    return [low if low == high else -1 for low, high in bounds]


def _output_dims(spec: TensorSpec, timed: tuple[int, ...], is_static: bool) -> list[int]:
    if is_static:
        return list(timed)
    if spec.dims is None or len(spec.dims) != len(timed):
        return [-1] * len(timed)
    return [
        size if isinstance(dim, int) else -1 for dim, size in zip(spec.dims, timed, strict=True)
    ]


def _tensor(
    spec: TensorSpec, dims: list[int], serving: TritonServing, is_batched: bool
) -> dict[str, Any]:
    kind = spec.dtype.upper().replace("FLOAT", "FP")
    message: dict[str, Any] = {"name": spec.name, "data_type": Word(f"TYPE_{kind}"), "dims": dims}
    if not dims:  # Triton has no scalars, and takes an empty reshape only under a batch.
        message |= {"dims": [1], "reshape": {}} if is_batched else {"dims": [1]}
    if spec.decides_shape and serving.has_profiles:
        message["is_shape_tensor"] = True
    if spec.default is not None and serving.has_defaults:
        message["optional"] = True
    return message
