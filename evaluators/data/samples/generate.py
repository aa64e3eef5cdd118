"""Seeded inputs that are valid for the graph."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from routetune.configs.values import Shapes
from routetune.evaluators.data.samples import roles
from routetune.evaluators.model import defaults
from routetune.evaluators.model.graph import sizes
from routetune.evaluators.model.specs import BOUNDS, Profile, TensorSpec
from routetune.evaluators.model.tensors import Array, Tensors


class Generator:
    """Makes up inputs for a model.

    Floats are normal. Indices and lengths stay in range. Other integers and bools are masks.
    """

    def __init__(self, model: ir.Model, specs: Sequence[TensorSpec], seed: int) -> None:
        self._specs = specs
        self._random = np.random.default_rng(seed)
        self._roles = {value.name: roles.role(value) for value in model.graph.inputs}
        self.domain: tuple[float, float] | None = None
        """The range for floats that have none of their own, where normal ones will not do."""
        self.uses_constants = True
        """Whether integers take the constants that the graph tests them against."""

    def sample(self, profile: Profile, bound: str = "opt", *, padded: bool = False) -> Tensors:
        """Every input, at one bound of a profile."""
        shapes: Shapes = getattr(profile, bound)
        values = {name: bounds[BOUNDS.index(bound)] for name, bounds in profile.values.items()}
        return {
            spec.name: np.array(values[spec.name], spec.dtype).reshape(shapes[spec.name])
            if spec.name in values
            else np.asarray(self.tensor(spec, shapes, padded=padded), spec.dtype)
            for spec in self._specs
        }

    def tensor(self, spec: TensorSpec, shapes: Shapes, *, padded: bool = False) -> Array:
        """One input. In a padded sample, masks end in zeros and lengths fall short."""
        shape = shapes[spec.name]
        default = defaults.at_shape(spec, shape)
        if default is not None:
            return default
        values = np.asarray(self._drawn(spec, shapes, padded))
        role = self._roles[spec.name]
        constants = self._valid(spec, shapes, role.equals)
        if not (self.uses_constants and constants and np.dtype(spec.dtype).kind in "iu"):
            return values
        if values.size == 1 and not role.tables and not role.is_mask:
            return np.full(shape, constants[0])
        if padded and values.size > 1 and shape[-1] > 1 and not role.is_mask and not role.is_length:
            values = values.astype(spec.dtype)
            values[..., -1] = np.resize(constants, shape[:-1])  # As a padding token would be.
        return values

    def switches(self, profile: Profile) -> Iterator[tuple[str, Array]]:
        """Values for inputs of one element, on each side of every test that the graph makes."""
        for spec in self._specs:
            shape = profile.opt[spec.name]
            if math.prod(shape) != 1 or spec.name in profile.values:
                continue
            role = self._roles[spec.name]
            values = list(role.equals)
            if role.equals:
                values.append(max(role.equals) + 1)
            for threshold in role.thresholds:
                values += [threshold - 1, threshold, threshold + 1]
            if spec.dtype == "bool" and spec.default is not None:
                values = [0, 1]
            for value in self._valid(spec, profile.opt, values):
                yield spec.name, np.full(shape, value, spec.dtype)

    def _valid(self, spec: TensorSpec, shapes: Shapes, values: Sequence[float]) -> list[float]:
        """Those that the input's type holds, and that lie within the tables that it indexes."""
        low, high = -math.inf, math.inf
        if np.dtype(spec.dtype).kind in "iu":
            low, high = np.iinfo(spec.dtype).min, np.iinfo(spec.dtype).max
        if rows := self.rows(spec.name, shapes):
            low, high = 0, min(high, rows - 1)
        return [value for value in dict.fromkeys(values) if low <= value <= high]

    def _drawn(self, spec: TensorSpec, shapes: Shapes, padded: bool) -> Array:
        role = self._roles[spec.name]
        shape = shapes[spec.name]
        kind = np.dtype(spec.dtype).kind
        if (rows := self.rows(spec.name, shapes)) and kind != "b":
            largest = rows if kind == "f" else min(rows, np.iinfo(spec.dtype).max)
            return self._random.integers(largest, size=shape)
        is_length = role.is_length and kind in "iu" and not role.is_mask
        if is_length and (longest := self._row_length(spec, shapes)):
            lengths = self._random.integers(1 if padded else longest, longest + 1, size=shape)
            return np.concatenate([[longest], -np.sort(-lengths)[1:]])  # As packed sequences are.
        if role.raw_range and not role.domain and not role.is_mask and kind != "b":
            low, high = role.raw_range
            if kind != "f":
                low, high = max(low, np.iinfo(spec.dtype).min), min(high, np.iinfo(spec.dtype).max)
            return self._random.integers(int(low), int(high) + 1, size=shape, dtype=np.int32)
        if role.domain and kind in "iu":
            return self._random.integers(1, 5, size=shape)
        if kind == "f" and (role.domain or not role.is_mask):
            if domain := role.domain or self.domain:
                return self._random.uniform(*domain, size=shape)
            return self._random.standard_normal(shape, np.float32)
        if spec.dtype == "uint8" and len(shape) >= 3 and not role.is_mask:  # Pixels
            return self._random.integers(256, size=shape, dtype=np.uint8)
        return self._mask(shape, padded)

    def rows(self, name: str, shapes: Shapes) -> int | None:
        """How many values the input can take within every table that it indexes."""
        counts = []
        for table in self._roles[name].tables:
            known = shapes.get(str(table.value.name)) or sizes(table.value)
            if -len(known) <= table.axis < len(known) and (length := known[table.axis]):
                counts.append(max(1, (length - 1 - table.offset) // table.factor + 1))
        return min(counts, default=None)

    def _row_length(self, lengths: TensorSpec, shapes: Shapes) -> int | None:
        """The longest that fits each input with as many rows. Time is an open axis, if any is."""
        (rows,) = shapes[lengths.name]
        found = []
        for spec in self._specs:
            shape = shapes[spec.name]
            if rows in shape[:2]:
                others = [axis for axis in range(len(shape)) if axis != shape.index(rows)]
                is_open = [a for a in others if spec.dims and not isinstance(spec.dims[a], int)]
                found += [(not is_open, shape[axis]) for axis in is_open or others]
        return min(min(found)[1], np.iinfo(lengths.dtype).max) if found and rows else None

    def _mask(self, shape: tuple[int, ...], padded: bool) -> Array:
        """Ones then zeros, with at least one 1 in a row. A lone value takes both in turn."""
        if not padded or 0 in shape:
            return np.ones(shape, bool)
        if shape in ((), (1,)):
            return np.zeros(shape, bool)
        lengths = self._random.integers(1, max(2, shape[-1]), size=(*shape[:-1], 1))
        return np.arange(shape[-1]) < lengths
