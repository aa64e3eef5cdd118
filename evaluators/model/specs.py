"""Plain descriptions of a model and its workload. They load no runtime."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from routetune.configs.values import Shapes, shapes

# Protobuf cannot write more than 2 GiB. This leaves room for the graph.
LARGEST_SINGLE_FILE_BYTES = 2_000_000_000


def show_shape(dims: tuple[int | str | None, ...] | None) -> str:
    if dims is None:
        return "any shape"
    return "x".join("?" if dim is None else str(dim) for dim in dims) or "scalar"


@dataclass(frozen=True)
class TensorSpec:
    name: str
    dtype: str
    """As NumPy names it."""
    dims: tuple[int | str | None, ...] | None
    """An open dimension is its symbol, or None. An unknown rank is None."""

    def fits(self, shape: tuple[int, ...]) -> bool:
        if self.dims is None:
            return True
        return len(shape) == len(self.dims) and all(
            size == dim for size, dim in zip(shape, self.dims, strict=True) if isinstance(dim, int)
        )

    @property
    def is_static(self) -> bool:
        return self.dims is not None and all(isinstance(dim, int) for dim in self.dims)


@dataclass(frozen=True)
class Profile:
    """The range of input shapes that an engine must take. `opt` is the one timed."""

    min: Shapes
    opt: Shapes
    max: Shapes

    @property
    def is_one_point(self) -> bool:
        return self.min == self.max

    @property
    def batches(self) -> range:
        """The batch sizes allowed, where all inputs share an open first dimension."""
        bounds = {(self.min[name][:1], self.max[name][:1]) for name in self.opt}
        if len(bounds) != 1 or not all(self.opt.values()):
            return range(0)
        (low,), (high,) = bounds.pop()
        return range(max(low, 1), high + 1) if low < high else range(0)


@dataclass(frozen=True)
class ModelInfo:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    profile: Profile
    weight_files: tuple[str, ...]
    size_bytes: int
    quantized: bool
    rewrites: Mapping[str, str]
    """The rewrites whose pattern is in the model, with what each does."""
    approximate: tuple[str, ...]
    notes: tuple[str, ...]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        def specs(key: str) -> tuple[TensorSpec, ...]:
            return tuple(
                TensorSpec(s["name"], s["dtype"], None if s["dims"] is None else tuple(s["dims"]))
                for s in stored[key]
            )

        return cls(
            specs("inputs"),
            specs("outputs"),
            Profile(**{bound: shapes(value) for bound, value in stored["profile"].items()}),
            tuple(stored["weight_files"]),
            stored["size_bytes"],
            stored["quantized"],
            stored["rewrites"],
            tuple(stored["approximate"]),
            tuple(stored["notes"]),
        )
