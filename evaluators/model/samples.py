"""Reads the user's samples, and checks them against the model."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routetune.configs.errors import suggest
from routetune.evaluators.errors import ModelError, first_line
from routetune.evaluators.model.fingerprint import sample_files
from routetune.evaluators.model.shapes import describe
from routetune.evaluators.model.specs import TensorSpec, show_shape

Array = NDArray[Any]
Tensors = dict[str, Array]


def read_inputs(path: Path, specs: Sequence[TensorSpec]) -> list[Tensors]:
    samples = []
    for file in sample_files(path):
        sample = _read(file, specs, "input")
        for spec in specs:
            if not spec.fits(sample[spec.name].shape):
                raise ModelError(
                    f"{file} gives '{spec.name}' the shape {show_shape(sample[spec.name].shape)}, "
                    f"but the model takes {show_shape(spec.dims)}. Save it in that shape."
                )
        samples.append({spec.name: _converted(sample[spec.name], spec, file) for spec in specs})
    return samples


def read_references(path: Path, specs: Sequence[TensorSpec]) -> list[Tensors]:
    """Float references keep their own type: they may be more precise than the model's."""
    references = []
    for file in sample_files(path):
        outputs = _read(file, specs, "output")
        for spec in specs:
            value = outputs[spec.name]
            if not spec.fits(value.shape):
                raise ModelError(
                    f"{file} gives '{spec.name}' the shape {show_shape(value.shape)}, but the "
                    f"model returns {show_shape(spec.dims)}. Save it in that shape."
                )
            if not value.dtype.kind == np.dtype(spec.dtype).kind == "f":
                outputs[spec.name] = _converted(value, spec, file)
        references.append(outputs)
    return references


def _read(file: Path, specs: Sequence[TensorSpec], role: str) -> Tensors:
    try:
        with zipfile.ZipFile(file) as archive:
            tensors = {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ModelError(
            f"{file} is not a readable .npz of plain arrays ({first_line(error)}). "
            "Save it with numpy.savez, keyed by tensor name."
        ) from None
    names = [spec.name for spec in specs]
    for name in tensors:
        if name not in names:
            raise ModelError(
                f"{file} holds '{name}', which is not an {role} of the model."
                f"{suggest(name, names)} The {role}s are {describe(specs)}."
            )
    if missing := [spec for spec in specs if spec.name not in tensors]:
        raise ModelError(f"{file} lacks the {role} {describe(missing)}. Add it.")
    return tensors


def _converted(value: Array, spec: TensorSpec, file: Path) -> Array:
    """Change the type only within its kind, and only where no value changes."""
    wanted = np.dtype(spec.dtype)
    kinds = {value.dtype.kind, wanted.kind}
    if kinds == {"f"} or kinds <= set("iub"):
        with np.errstate(all="ignore"):
            converted = value.astype(wanted, order="C")
        if np.array_equal(converted, value, equal_nan=kinds == {"f"}):
            return converted
    raise ModelError(
        f"{file} holds '{spec.name}' as {value.dtype}, but the model's type is {wanted}, and "
        f"converting could change its meaning. Save it with .astype('{wanted}')."
    )
