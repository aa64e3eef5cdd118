"""The sizes of batches of raw data: what the user asks for, and the range that the data give."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from routetune.configs.settings import Settings
from routetune.evaluators.model import dimensions, shapes
from routetune.evaluators.model.specs import BOUNDS, TensorSpec

Shape = tuple[int, ...]
_USUAL_BATCH = 8
# The largest batch of the longest texts may need about this much memory.
_DEFAULT_BYTES = 2_500_000_000
PAIR_BYTES = 16 * 4
"""Of each pair of positions, for attention scores: a usual number of heads, in fp32."""


@dataclass(frozen=True)
class Asked:
    """One dimension, as far as the model or the flags settle it."""

    low: int | None
    opt: int | None
    high: int | None

    @classmethod
    def of(cls, spec: TensorSpec, axis: int, inputs: Sequence[TensorSpec], flags: Settings) -> Self:
        """Read one axis of an input."""
        resolver = shapes.Resolver(inputs, shapes.requests(flags)[0])
        return cls(*((resolver.known(spec, bound) or ())[axis] for bound in BOUNDS))


def batch_sizes(spec: TensorSpec, asked: Asked, settings: Settings) -> tuple[int, int, int]:
    """The least, the timed and the largest batch. One size alone still reaches down to one row."""
    opt = asked.opt or min(max(_USUAL_BATCH, asked.low or 1), asked.high or _USUAL_BATCH * 1024)
    symbol = dimensions.axis_name(spec, 0)
    has_range = len(settings.dims.get(str(symbol), ())) == 3 or bool(settings.min_shapes)
    is_bound = isinstance(symbol, int) or has_range or settings.profiles
    low = (asked.low or 1) if is_bound else 1
    return low, opt, max(asked.high or opt, opt)


def fitting_length(rows: int, outputs: Sequence[TensorSpec]) -> int:
    """The most tokens, a power of two, at which a batch of texts is not too large."""
    widths = [spec.dims[2] for spec in outputs if spec.dims and len(spec.dims) == 3]
    token_bytes = 16 * sum(width for width in widths if isinstance(width, int))  # With copies.
    length = 1 << 16
    while rows * length * (token_bytes + length * PAIR_BYTES) > _DEFAULT_BYTES:
        length //= 2
    return length


def with_range(
    settings: Settings, inputs: Sequence[TensorSpec], low: Shape, opt: Shape, high: Shape
) -> Settings:
    """The settings, with these shapes for these inputs. Profiles stay as the user wrote them."""
    if settings.profiles:
        return settings
    names = [spec.name for spec in inputs]
    symbols = dimensions.names(inputs)
    return replace(
        settings,
        dims={name: sizes for name, sizes in settings.dims.items() if name not in symbols},
        shapes={},
        min_shapes={**settings.min_shapes, **dict.fromkeys(names, low)},
        opt_shapes={**settings.shapes, **settings.opt_shapes, **dict.fromkeys(names, opt)},
        max_shapes={**settings.max_shapes, **dict.fromkeys(names, high)},
    )
