"""Checks the inputs of a call, and finds the profile to run it in."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.data.samples.reading import RawSample
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.specs import ModelInfo, TensorSpec, describe, show_shape
from routetune.evaluators.model.tensors import Array


def checked(
    info: ModelInfo, on_host: Mapping[str, Any], on_device: Mapping[str, DeviceTensor]
) -> dict[str, Any]:
    """Return every input. Those on the host are converted to the model's types."""
    if not on_device and _need_no_change(info.inputs, on_host):
        for each in info.inputs:
            require_in_table(each, on_host[each.name])
        return {each.name: on_host[each.name] for each in info.inputs}
    specs = {spec.name: spec for spec in info.inputs}
    for name, tensor in on_device.items():
        spec = specs.get(name)
        if spec is None or not spec.fits(tensor.shape) or tensor.dtype != spec.dtype:
            raise ModelError(
                f"The call gives '{name}' ({tensor.dtype}, {show_shape(tensor.shape)}) on the GPU, "
                f"where nothing is converted. The model takes {describe(info.inputs)}."
            )
        if spec.decides_shape:
            raise ModelError(f"'{name}' decides a shape, so the host must read it. Give it there.")
    others = [spec for spec in info.inputs if spec.name not in on_device]
    if on_device and not others and not on_host:
        return dict(on_device)
    sample = RawSample(
        "The call", {name: _as_array(name, value) for name, value in on_host.items()}
    )
    tensors = sample.checked(others, "input", lambda spec: None)
    for spec in others:
        require_in_table(spec, tensors[spec.name])
    return {**tensors, **on_device}


def profile_for(info: ModelInfo, tensors: Mapping[str, Any], *, any_shape: bool = False) -> int:
    """Of the profiles that take the inputs, return the one that was tuned for the nearest size."""
    profiles = info.profiles
    if any_shape and len(profiles) == 1:
        return 0
    fitting = [number for number, profile in enumerate(profiles) if profile.takes(tensors)]
    if not fitting and any_shape:
        return 0
    if not fitting:
        name = next(n for n, value in tensors.items() if not profiles[0].takes({n: value}))
        bounds = (p.values.get(name) or (p.min[name], p.max[name]) for p in profiles)
        ranges = " or ".join(f"{list(each[0])} to {list(each[-1])}" for each in bounds)
        flags = "--dim" if info.is_one_call else "--dim or --max-context"
        raise ModelError(
            f"'{name}' ({show_shape(tensors[name].shape)}) is outside what the engine was "
            f"gated for: {ranges}. Sweep again with a wider {flags}. ONNX Runtime can also run "
            'it ungated, if the bundle is loaded with allow=["shapes"].'
        )
    if len(fitting) == 1:
        return fitting[0]
    size = sum(math.prod(value.shape) for value in tensors.values())
    return min(fitting, key=lambda n: abs(sum(map(math.prod, profiles[n].opt.values())) - size))


def _need_no_change(specs: Sequence[TensorSpec], given: Mapping[str, Any]) -> bool:
    """Most calls give just what the model takes, and a quick engine would notice a longer check."""
    return len(given) == len(specs) and all(
        type(value := given.get(spec.name)) is np.ndarray
        and value.dtype == spec.dtype
        and value.dtype.kind in "iubf"
        and value.flags.c_contiguous
        and spec.fits(value.shape)
        for spec in specs
    )


def require_in_table(spec: TensorSpec, ids: Array) -> None:
    """TensorRT would answer with zeros. ONNX lets a negative id count from the table's end."""
    rows = spec.table_rows
    if rows and ids.size and ids.dtype.kind in "iu" and not -rows <= ids.min() <= ids.max() < rows:
        wrong = ids.max() if ids.max() >= rows else ids.min()
        raise ModelError(
            f"'{spec.name}' holds the id {wrong}, and its table has {rows:,} rows. Give ids from 0 "
            f"to {rows - 1}."
        )


def _as_array(name: str, value: Any) -> Array:
    try:
        if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
            return np.from_dlpack(value)
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise ModelError(
            f"'{name}' cannot be read as an array: {first_line(error)}. Give a NumPy array."
        ) from None
