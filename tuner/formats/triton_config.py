"""The config of one engine in Triton Inference Server.

The rules are those by which its back ends check a config as they load a model: `ValidateInputs` and
`ValidateOutputs` for ONNX Runtime, and `ConfigureInputDimensions` for TensorRT.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from routetune.configs.errors import ConfigError
from routetune.evaluators.backends.base import Options, TritonServing
from routetune.evaluators.model.specs import ModelInfo, Profile, TensorSpec
from routetune.formats.protobuf_text import Word
from routetune.session.plan import Plan
from routetune.workers.source_jobs import run_here
from routetune.workers.triton_jobs import read_dimensions

Shapes = Mapping[str, tuple[int, ...]]


def config(plan: Plan, options: Options, engine: Path, timed_shapes: Shapes) -> dict[str, Any]:
    """The config of an engine with these run options. `timed_shapes` are those of its outputs.

    It holds no name, so that the model can be renamed by renaming its folder.
    """
    serving = plan.backend.triton_serving(options)
    model = plan.model if serving.has_profiles else _as_opened(plan, options, engine)
    profile = model.profile
    timed_batch = largest_batch = 0
    if _can_batch(model, serving, timed_shapes):
        timed_batch = int(options.get("batch", next(iter(profile.opt.values()))[0]))
        # A latency bound was shown to hold only up to the winner's own batch.
        is_by_throughput = plan.settings.objective == "throughput"
        largest_batch = timed_batch if is_by_throughput else profile.batches[-1]
        if serving.has_profiles and not _takes_every_batch(model.profiles, largest_batch):
            largest_batch = 0

    def tensor(spec: TensorSpec, dims: list[int]) -> dict[str, Any]:
        return _tensor(spec, dims, serving, is_batched=largest_batch > 0)

    group: dict[str, Any] = {
        "count": int(options.get("streams", 1)),
        "kind": Word("KIND_CPU" if plan.backend.device == "cpu" else "KIND_GPU"),
    }
    if serving.has_profiles and len(model.profiles) > 1:
        group["profile"] = _usable_profiles(model.profiles, largest_batch)
    message = {
        "platform": serving.platform,
        "max_batch_size": largest_batch,
        "input": [tensor(spec, _input_dims(spec, profile)) for spec in model.inputs],
        "output": [
            tensor(s, _output_dims(s, timed_shapes[s.name], serving)) for s in model.outputs
        ],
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


def _as_opened(plan: Plan, options: Options, engine: Path) -> ModelInfo:
    """The model with an ONNX engine's own dimensions, which Triton holds the config to."""
    model = plan.model
    job = read_dimensions(engine, plan.backend.device, options, model.plugins)
    dims = run_here(job, plan.settings)
    # An optional input that nothing reads is dropped from the engine.
    inputs = tuple(replace(s, dims=dims[s.name]) for s in model.inputs if s.name in dims)
    for spec in inputs:
        if not spec.dims and model.profile.opt[spec.name]:
            raise ConfigError(
                f"The input '{spec.name}' has no declared rank, so Triton would take only a "
                "scalar for it. Export the model with a shape for that input, and sweep again."
            )
    outputs = tuple(replace(spec, dims=dims[spec.name]) for spec in model.outputs)
    return replace(model, inputs=inputs, outputs=outputs)


def _can_batch(model: ModelInfo, serving: TritonServing, timed_shapes: Shapes) -> bool:
    """Whether every input and output has an open batch first, and the batch can be 1."""
    profile = model.profile
    if 1 not in profile.batches or any(spec.name not in profile.batched for spec in model.inputs):
        return False
    if any(_is_optional(spec, serving) for spec in model.inputs):
        return False
    batch = next(iter(profile.opt.values()))[:1]
    return all(timed_shapes[spec.name][:1] == batch for spec in model.outputs) and all(
        spec.dims and not isinstance(spec.dims[0], int) for spec in (*model.inputs, *model.outputs)
    )


def _takes_every_batch(profiles: Sequence[Profile], largest_batch: int) -> bool:
    """Triton joins requests into a batch of any size, which fails unless some profile takes it."""

    def takes(profile: Profile, batch: int, like: Profile) -> bool:
        shapes = (*like.min.items(), *like.max.items())
        return all(profile.holds(name, (batch, *shape[1:])) for name, shape in shapes)

    # A gap begins at 1, or just after a profile ends.
    batches = {1, *(shape[0] + 1 for each in profiles for shape in each.max.values())}
    return all(
        any(takes(profile, batch, like) for profile in profiles)
        for like in profiles
        for batch in batches
        if batch <= largest_batch
    )


def _usable_profiles(profiles: Sequence[Profile], largest_batch: int) -> list[str]:
    """Triton cuts each profile off at the largest batch, and fails on one that begins above it."""
    return [
        str(number)
        for number, profile in enumerate(profiles)
        if not largest_batch or all(shape[0] <= largest_batch for shape in profile.min.values())
    ]


def _input_dims(spec: TensorSpec, profile: Profile) -> list[int]:
    bounds = zip(profile.min[spec.name], profile.max[spec.name], strict=True)
    return [low if low == high else -1 for low, high in bounds]


def _output_dims(spec: TensorSpec, timed: tuple[int, ...], serving: TritonServing) -> list[int]:
    """TensorRT works out its own, whatever the model declares, and takes -1 for any of them."""
    if spec.dims is None or (serving.has_profiles and not spec.fits(timed)):
        return [-1] * len(timed)
    return [dim if isinstance(dim, int) else -1 for dim in spec.dims]


def _is_optional(spec: TensorSpec, serving: TritonServing) -> bool:
    return spec.default is not None and serving.has_defaults


def _tensor(
    spec: TensorSpec, dims: list[int], serving: TritonServing, *, is_batched: bool
) -> dict[str, Any]:
    kind = spec.dtype.upper().replace("FLOAT", "FP")
    dims = dims[1:] if is_batched else dims
    message: dict[str, Any] = {"name": spec.name, "data_type": Word(f"TYPE_{kind}"), "dims": dims}
    if not dims:  # Triton has no scalars, and takes an empty reshape only under a batch.
        message |= {"dims": [1], "reshape": {}} if is_batched else {"dims": [1]}
    if spec.decides_shape and serving.has_profiles:
        message["is_shape_tensor"] = True
    if _is_optional(spec, serving):
        message["optional"] = True
    return message
