"""Checks the user's samples against the model."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from routetune.configs.errors import suggest
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import defaults
from routetune.evaluators.model.specs import (
    TensorSpec,
    describe,
    show_shape,
    with_wildcards,
)
from routetune.evaluators.model.tensors import Array, Stored, Tensors

Hint = Callable[[TensorSpec], tuple[int | None, ...] | None]
"""What is known of the shape of a raw file."""


@dataclass(frozen=True)
class RawSample:
    """One sample as the user gave it, before the model says what its tensors must be."""

    origin: str
    tensors: Stored
    partial: bool = False
    """Whether it may leave tensors out, as trtexec's `name:file` lists may."""

    def raw_names(self, names: Sequence[str]) -> list[str]:
        """Those of its tensors that are only bytes."""
        tensors = with_wildcards(self.tensors, names)
        return [name for name, value in tensors.items() if isinstance(value, bytes)]

    def checked(
        self, specs: Sequence[TensorSpec], role: str, hint: Hint = lambda spec: None
    ) -> Tensors:
        """Its tensors in the model's types and order, with defaults for optional inputs."""
        names = [spec.name for spec in specs]
        tensors: Stored = {**defaults.of(specs), **with_wildcards(self.tensors, names)}
        for name in tensors:
            if name not in names:
                raise ModelError(
                    f"{self.origin} holds '{name}', which is not an {role} of the model."
                    f"{suggest(name, names)} The {role}s are {describe(specs)}."
                )
        missing = [spec for spec in specs if spec.name not in tensors]
        if missing and not self.partial:
            raise ModelError(
                f"{self.origin} lacks the {role} {describe(missing)}. Add it, under that name."
            )
        held = (spec for spec in specs if spec.name in tensors)
        return {spec.name: self._tensor(tensors[spec.name], spec, role, hint) for spec in held}

    def _tensor(self, value: Array | bytes, spec: TensorSpec, role: str, hint: Hint) -> Array:
        if isinstance(value, bytes):
            return self._from_raw(value, spec, hint)
        # Exporters often write an output's shape wrongly. The gate compares the real ones.
        if not spec.fits(value.shape) and (role == "input" or spec.is_static):
            verb = "takes" if role == "input" else "returns"
            raise ModelError(
                f"{self.origin} gives '{spec.name}' the shape {show_shape(value.shape)}, but the "
                f"model {verb} {show_shape(spec.dims)}. Save it in that shape."
            )
        if role == "output" and value.dtype.kind == np.dtype(spec.dtype).kind == "f":
            return value  # It may be more precise than the model.
        return self._converted(value, spec)

    def _from_raw(self, content: bytes, spec: TensorSpec, hint: Hint) -> Array:
        """One open dimension follows from the file's length."""
        sizes = tuple(dim if isinstance(dim, int) else None for dim in spec.dims or ())
        dims = None if spec.dims is None else sizes
        if not spec.is_static:
            dims = hint(spec) or dims
        if dims is None or dims.count(None) > 1:
            raise ModelError(
                f"{self.origin} is raw bytes, and '{spec.name}' has open dimensions "
                f"({show_shape(spec.dims)}). Give their sizes with --shapes or --dim."
            )
        size = math.prod(dim for dim in dims if dim is not None) * np.dtype(spec.dtype).itemsize
        if None in dims:
            fits = size > 0 and len(content) > 0 and len(content) % size == 0
            takes = f"a multiple of {size:,}"
        else:
            fits = len(content) == size
            takes = f"{size:,}"
        if not fits:
            raise ModelError(
                f"{self.origin} has {len(content):,} bytes for '{spec.name}', but {spec.dtype} "
                f"{show_shape(dims)} takes {takes}. Write it with "
                f".astype('{spec.dtype}').tofile(), in that shape."
            )
        return np.frombuffer(content, spec.dtype).reshape([-1 if d is None else d for d in dims])

    def _converted(self, value: Array, spec: TensorSpec) -> Array:
        """Change a type only within its kind. A float may be rounded, but must keep its size."""
        wanted = np.dtype(spec.dtype)
        if value.dtype == wanted and value.dtype.kind in "iubf":
            return np.asarray(value, order="C")
        kinds = {value.dtype.kind, wanted.kind}
        with np.errstate(all="ignore"):
            if kinds <= set("iub"):
                converted = value.astype(wanted, order="C")
                if np.array_equal(converted, value):
                    return converted
            elif kinds == {"f"}:
                converted = value.astype(wanted, order="C")
                vanishes = value.any() and not converted.any()
                if np.array_equal(np.isinf(converted), np.isinf(value)) and not vanishes:
                    return converted
        raise ModelError(
            f"{self.origin} holds '{spec.name}' as {value.dtype}, but the model's type is "
            f"{wanted}, and converting could change its meaning. Save it with .astype('{wanted}')."
        )
