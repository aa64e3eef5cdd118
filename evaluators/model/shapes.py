"""Settles the optimisation profile from the model, the user's shapes and their samples."""

from collections.abc import Sequence

from routetune.configs.errors import suggest
from routetune.configs.settings import Settings
from routetune.configs.values import Shapes
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model.specs import Profile, TensorSpec, show_shape

Shape = tuple[int, ...]


def resolve(
    inputs: Sequence[TensorSpec], settings: Settings, samples: Sequence[Shapes]
) -> tuple[Profile, list[str]]:
    """Return the profile, and a note for each assumption made."""
    lows = _checked(settings.min_shapes, "--min-shapes", inputs)
    highs = _checked(settings.max_shapes, "--max-shapes", inputs)
    opts = _checked(settings.shapes, "--shapes", inputs)
    opts |= _checked(settings.opt_shapes, "--opt-shapes", inputs)
    symbols = _symbols(inputs, opts, "the shapes to time")
    low_symbols = _symbols(inputs, lows, "--min-shapes")
    high_symbols = _symbols(inputs, highs, "--max-shapes")
    notes = []
    for spec in inputs:
        seen = [sample[spec.name] for sample in samples]
        if spec.name not in opts and not _is_bound(spec, symbols) and seen:
            opts[spec.name] = seen[0]
            lows.setdefault(spec.name, tuple(map(min, zip(*seen, strict=True))))
            highs.setdefault(spec.name, tuple(map(max, zip(*seen, strict=True))))
        elif spec.name not in opts:
            opts[spec.name] = _from_symbols(spec, symbols)
            if not _is_bound(spec, symbols):
                notes.append(f"The batch size of '{spec.name}' is taken as 1. --shapes sets it.")
        lows.setdefault(spec.name, _with_symbols(spec, opts[spec.name], low_symbols))
        highs.setdefault(spec.name, _with_symbols(spec, opts[spec.name], high_symbols))
        _check_bounds(spec.name, lows[spec.name], opts[spec.name], highs[spec.name], seen)
    ordered = ({spec.name: bound[spec.name] for spec in inputs} for bound in (lows, opts, highs))
    return Profile(*ordered), notes


def describe(specs: Sequence[TensorSpec]) -> str:
    return ", ".join(f"'{spec.name}' ({spec.dtype}, {show_shape(spec.dims)})" for spec in specs)


def _checked(given: Shapes, flag: str, inputs: Sequence[TensorSpec]) -> dict[str, Shape]:
    specs = {spec.name: spec for spec in inputs}
    for name, shape in given.items():
        if name not in specs:
            raise ModelError(
                f"{flag} names '{name}', which is not an input.{suggest(name, specs)} "
                f"The inputs are {describe(inputs)}."
            )
        if not specs[name].fits(shape):
            raise ModelError(
                f"{flag} gives '{name}' the shape {show_shape(shape)}, but the model takes "
                f"{show_shape(specs[name].dims)}. Only its open dimensions can be chosen."
            )
    return dict(given)


def _symbols(inputs: Sequence[TensorSpec], shapes: Shapes, source: str) -> dict[str, int]:
    """The sizes that shapes give to named dimensions, which other inputs then share."""
    sizes: dict[str, int] = {}
    for spec in inputs:
        for dim, size in zip(spec.dims or (), shapes.get(spec.name, ()), strict=False):
            if isinstance(dim, str) and dim.isidentifier() and sizes.setdefault(dim, size) != size:
                raise ModelError(
                    f"In {source}, the dimension '{dim}' is both {sizes[dim]} and {size}. "
                    "Give it one size in every input."
                )
    return sizes


def _is_bound(spec: TensorSpec, symbols: dict[str, int]) -> bool:
    return spec.dims is not None and all(isinstance(d, int) or d in symbols for d in spec.dims)


def _with_symbols(spec: TensorSpec, shape: Shape, symbols: dict[str, int]) -> Shape:
    dims = spec.dims or (None,) * len(shape)
    return tuple(symbols.get(str(dim), size) for dim, size in zip(dims, shape, strict=True))


def _from_symbols(spec: TensorSpec, symbols: dict[str, int]) -> Shape:
    """Only a first dimension, the batch, may be left unsaid."""
    sizes = [dim if isinstance(dim, int) else symbols.get(str(dim)) for dim in spec.dims or ()]
    if spec.dims is None or None in sizes[1:]:
        example = show_shape(tuple(size or "N" for size in sizes)) if sizes else "NxN"
        raise ModelError(
            f"The input '{spec.name}' has open dimensions ({show_shape(spec.dims)}). Give their "
            f"sizes with --shapes {spec.name}:{example}, or give samples with --inputs."
        )
    return tuple(1 if size is None else size for size in sizes)


def _check_bounds(name: str, low: Shape, opt: Shape, high: Shape, seen: list[Shape]) -> None:
    def within(shape: Shape) -> bool:
        same_rank = len(low) == len(shape) == len(high)
        return same_rank and all(a <= b <= c for a, b, c in zip(low, shape, high, strict=True))

    if not within(opt):
        raise ModelError(
            f"The shapes of '{name}' are out of order: min {show_shape(low)}, opt "
            f"{show_shape(opt)}, max {show_shape(high)}. Make min <= opt <= max in each dimension."
        )
    for shape in seen:
        if not within(shape):
            raise ModelError(
                f"A sample gives '{name}' the shape {show_shape(shape)}, outside the range from "
                f"{show_shape(low)} to {show_shape(high)}. Widen --min-shapes and --max-shapes."
            )
