"""Refuses shapes that do not fit the model, naming the flag to correct."""

import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from routetune.configs.errors import suggest
from routetune.configs.profiles import ProfileRequest
from routetune.configs.values import Shapes
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import dimensions
from routetune.evaluators.model.specs import Profile, TensorSpec, describe, show_shape
from routetune.evaluators.model.tensors import Tensors

_FLAGS = {"min": "--min-shapes", "opt": "--shapes", "max": "--max-shapes"}
# A sweep holds several copies of a sample and of its reference, and so does each of its workers.
_SHARE_OF_MEMORY = 1 / 8


def check_request(
    inputs: Sequence[TensorSpec], request: ProfileRequest, shapes_by_bound: Mapping[str, Shapes]
) -> None:
    """Raise ModelError for a dimension or an input that the model lacks, or a wrong shape."""
    open_names = dimensions.names(inputs)
    for name in request.dim:
        if name not in open_names:
            raise ModelError(
                f"--dim names '{name}', which is not an open dimension."
                f"{suggest(name, open_names)} The inputs are {describe(inputs)}."
            )
    specs = {spec.name: spec for spec in inputs}
    for bound, shapes in shapes_by_bound.items():
        for name, shape in shapes.items():
            _check_shape(_FLAGS[bound], name, shape, specs)


def memory_bytes() -> int:
    """All of this machine's memory, free or not, or its container's limit if that is lower."""
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    allowed = limit.read_text().strip() if limit.exists() else ""
    return min(whole, int(allowed)) if allowed.isdecimal() else whole


def check_size(inputs: Sequence[TensorSpec], shapes: Mapping[str, Sequence[int | None]]) -> None:
    """Raise ModelError if one call's inputs are too large to hold. An open size counts as 1."""
    sizes_bytes = {
        spec.name: np.dtype(spec.dtype).itemsize
        * math.prod(1 if size is None else size for size in shapes[spec.name])
        for spec in inputs
    }
    most_bytes = _SHARE_OF_MEMORY * memory_bytes()
    if sum(sizes_bytes.values()) > most_bytes:
        name = max(sizes_bytes, key=sizes_bytes.__getitem__)
        raise ModelError(
            f"'{name}' would be {show_shape(shapes[name])}, which is too large. One call's inputs "
            f"may take {most_bytes / 2**30:.1f} GiB, an eighth of this machine's memory. Give "
            "smaller sizes."
        )


def out_of_range(sample: Tensors, profile: Profile) -> ModelError:
    """Return the error for a sample that the profile does not take."""
    name = next(name for name, value in sample.items() if not profile.takes({name: value}))
    low, _, high = profile.values.get(name) or (profile.min[name], (), profile.max[name])
    seen = sample[name].ravel().tolist() if name in profile.values else sample[name].shape
    return ModelError(
        f"A sample gives '{name}' {show_shape(seen)}, outside the range from "
        f"{show_shape(low)} to {show_shape(high)}. Widen --dim, or --min-shapes and --max-shapes."
    )


def value_count(spec: TensorSpec) -> int:
    """Return how many values an input that decides a shape holds."""
    return math.prod(dim for dim in spec.dims or () if isinstance(dim, int))


def _check_shape(
    flag: str, name: str, shape: tuple[int, ...], specs: dict[str, TensorSpec]
) -> None:
    spec = specs.get(name)
    if spec is None:
        raise ModelError(
            f"{flag} names '{name}', which is not an input.{suggest(name, specs)} "
            f"The inputs are {describe(list(specs.values()))}."
        )
    if spec.decides_shape and len(shape) != value_count(spec):
        raise ModelError(
            f"'{name}' decides a shape, so {flag} gives its values, and it takes "
            f"{value_count(spec)}."
        )
    if not spec.decides_shape and any(size < 0 for size in shape):
        raise ModelError(
            f"{flag} gives '{name}' the shape {show_shape(shape)}. Give each size as a number, "
            "zero or more."
        )
    if not spec.decides_shape and not spec.fits(shape):
        raise ModelError(
            f"{flag} gives '{name}' the shape {show_shape(shape)}, but the model takes "
            f"{show_shape(spec.dims)}. Only its open dimensions can be chosen."
        )
