"""Settles the optimisation profiles from the model, the user's shapes and their samples."""

import math
from collections.abc import Sequence
from dataclasses import replace

from routetune.configs.errors import suggest
from routetune.configs.profiles import ProfileRequest
from routetune.configs.settings import Settings
from routetune.configs.values import Shapes
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import defaults, dimensions
from routetune.evaluators.model.specs import (
    BOUNDS,
    Profile,
    TensorSpec,
    describe,
    show_shape,
    with_wildcards,
)
from routetune.evaluators.model.tensors import Array, Tensors

Shape = tuple[int, ...]
_FLAGS = {"min": "--min-shapes", "opt": "--shapes", "max": "--max-shapes"}


def resolve(
    inputs: Sequence[TensorSpec], settings: Settings, samples: Sequence[Tensors]
) -> tuple[tuple[Profile, ...], list[str]]:
    """Return the profiles, and a note for each assumption made."""
    resolvers = [Resolver(inputs, request, samples) for request in requests(settings)]
    profiles = tuple(resolver.profile() for resolver in resolvers)
    for sample in samples:
        if not any(profile.takes(sample) for profile in profiles):
            first = profiles[0]
            name = next(name for name, value in sample.items() if not first.takes({name: value}))
            low, _, high = first.values.get(name) or (first.min[name], (), first.max[name])
            seen = sample[name].ravel().tolist() if name in first.values else sample[name].shape
            raise ModelError(
                f"A sample gives '{name}' {show_shape(seen)}, outside the range from "
                f"{show_shape(low)} to {show_shape(high)}. Widen --dim, or --min-shapes and "
                "--max-shapes."
            )
    return profiles, list(dict.fromkeys(note for each in resolvers for note in each.notes))


def requests(settings: Settings) -> list[ProfileRequest]:
    """One size in a profile picks the point to time within the sweep's own range, if it has one."""
    merged = []
    for request in settings.profiles or [ProfileRequest()]:
        dims = {**settings.dims, **request.dim}
        for name, sizes in request.dim.items():
            overall = settings.dims.get(name, sizes)
            if len(sizes) == 1 and overall[0] <= sizes[0] <= overall[-1]:
                dims[name] = (overall[0], sizes[0], overall[-1])
        said = [f"{name}={sizes[len(sizes) // 2]}" for name, sizes in request.dim.items()]
        said += [f"{name}:{show_shape(shape)}" for name, shape in request.shapes.items()]
        merged.append(
            replace(
                request,
                name=request.name or " ".join(said),
                dim=dims,
                shapes={**settings.shapes, **settings.opt_shapes, **request.shapes},
                min_shapes={**settings.min_shapes, **request.min_shapes},
                max_shapes={**settings.max_shapes, **request.max_shapes},
            )
        )
    return merged


class Resolver:
    """A size comes from the input's own shape, else its dimension's name, else the samples."""

    def __init__(
        self, inputs: Sequence[TensorSpec], request: ProfileRequest, samples: Sequence[Tensors] = ()
    ) -> None:
        self.inputs, self.request, self.samples = inputs, request, samples
        self.notes: list[str] = []
        given = {"min": request.min_shapes, "opt": request.shapes, "max": request.max_shapes}
        names = [spec.name for spec in inputs]
        self.given = {bound: with_wildcards(shapes, names) for bound, shapes in given.items()}
        self._check_names()
        self.symbols = {bound: self._symbols(bound) for bound in BOUNDS}
        self.symbols = {b: self.symbols["opt"] | self.symbols[b] for b in BOUNDS}

    def profile(self) -> Profile:
        opt = {spec.name: self._opt(spec) for spec in self.inputs}
        low, high = (
            {s.name: self._extreme(s, bound, opt[s.name]) for s in self.inputs}
            for bound in ("min", "max")
        )
        for spec in self.inputs:  # A call may leave an optional input out, whatever its range.
            if spec.default is not None and len(spec.default.shape) == len(opt[spec.name]):
                low[spec.name] = _over([low[spec.name], spec.default.shape], "min")
                high[spec.name] = _over([high[spec.name], spec.default.shape], "max")
        values = {spec.name: self._values(spec) for spec in self.inputs if spec.decides_shape}
        profile = Profile(low, opt, high, values, self.request.name, self.request.weight)
        for name, shape in opt.items():
            bounds = values.get(name) or (low[name], shape, high[name])
            if not profile.holds(name, shape, bounds[1]):
                listed = ", ".join(
                    f"{b} {show_shape(s)}" for b, s in zip(BOUNDS, bounds, strict=True)
                )
                raise ModelError(
                    f"The shapes of '{name}' are out of order: {listed}. Make min <= opt <= max in "
                    "each dimension."
                )
        return profile

    def known(self, spec: TensorSpec, bound: str = "opt") -> tuple[int | None, ...] | None:
        """As far as the user's flags settle the shape."""
        if spec.name in self.given[bound] and not spec.decides_shape:
            return self.given[bound][spec.name]
        sizes = tuple(dimensions.size(dim, self.symbols[bound]) for dim in spec.dims or ())
        return None if spec.dims is None else sizes

    def _opt(self, spec: TensorSpec) -> Shape:
        sizes = self._filled(self.known(spec), self._seen(spec, "opt"))
        if sizes is None or None in sizes[1:]:
            example = "x".join(str(size or "N") for size in sizes) if sizes else "NxN"
            unset = self._unset()
            by_name = " ".join(f"--dim {dim}=N" for dim in unset) + " or " * bool(unset)
            raise ModelError(
                f"The input '{spec.name}' has open dimensions ({show_shape(spec.dims)}). Give "
                f"their sizes with {by_name}--shapes {spec.name}:{example}, or give samples with "
                "--inputs."
            )
        if None in sizes:  # Only a first dimension, the batch, may be left unsaid.
            self.notes.append(f"The batch size of '{spec.name}' is taken as 1. --shapes sets it.")
        return tuple(1 if size is None else size for size in sizes)

    def _unset(self) -> list[str]:
        """Those of every input, so that one message asks for all that is needed."""
        unsampled = (spec for spec in self.inputs if not self._sampled(spec))
        names = dict.fromkeys(
            d for spec in unsampled for d in spec.dims or () if isinstance(d, str)
        )
        return [name for name in names if name.isidentifier() and name not in self.symbols["opt"]]

    def _extreme(self, spec: TensorSpec, bound: str, opt: Shape) -> Shape:
        """A shape given as opt has a range only where the user gives one."""
        if spec.name in self.given["opt"] and spec.name not in self.given[bound]:
            ranged = self._symbols(bound)
            sizes = None if spec.dims is None else tuple(ranged.get(str(d)) for d in spec.dims)
        else:
            sizes = self._filled(self.known(spec, bound), self._seen(spec, bound))
        if sizes is None or len(sizes) != len(opt):
            return opt if sizes is None else tuple(size or 0 for size in sizes)
        return tuple(o if size is None else size for size, o in zip(sizes, opt, strict=True))

    @staticmethod
    def _filled(
        known: tuple[int | None, ...] | None, seen: Shape | None
    ) -> tuple[int | None, ...] | None:
        if known is None or seen is None or len(known) != len(seen):
            return seen if known is None else known
        return tuple(b if a is None else a for a, b in zip(known, seen, strict=True))

    def _sampled(self, spec: TensorSpec) -> list[Array]:
        """The input's values in the samples or, failing that, its default."""
        found = [sample[spec.name] for sample in self.samples if spec.name in sample]
        return found or list(defaults.of([spec]).values())

    def _seen(self, spec: TensorSpec, bound: str) -> Shape | None:
        shapes = [value.shape for value in self._sampled(spec)]
        return _over(shapes, bound) if shapes else None

    def _values(self, spec: TensorSpec) -> list[list[float]]:
        """For such an input, as in trtexec, a "shape" that the user gives is its values."""
        seen = [tuple(value.ravel().tolist()) for value in self._sampled(spec)]
        opt = self.given["opt"].get(spec.name)
        if opt is None and not seen:
            raise ModelError(
                f"The values of '{spec.name}' decide a shape, so they cannot be random. Give them "
                f"as --shapes {spec.name}:{'x'.join('N' * _count(spec))}, or with --inputs."
            )
        return [list(self.given[b].get(spec.name) or opt or _over(seen, b)) for b in BOUNDS]

    def _check_names(self) -> None:
        specs, open_names = {s.name: s for s in self.inputs}, dimensions.names(self.inputs)
        for name in self.request.dim:
            if name not in open_names:
                raise ModelError(
                    f"--dim names '{name}', which is not an open dimension."
                    f"{suggest(name, open_names)} The inputs are {describe(self.inputs)}."
                )
        for bound, shapes in self.given.items():
            for name, shape in shapes.items():
                _check_shape(_FLAGS[bound], name, shape, specs)

    def _symbols(self, bound: str) -> dict[str, int]:
        """The sizes of named dimensions, which all inputs share."""
        index = BOUNDS.index(bound)
        sizes = {name: given[index % len(given)] for name, given in self.request.dim.items()}
        shapes: Shapes = self.given[bound]
        for spec in (spec for spec in self.inputs if not spec.decides_shape):
            for dim, size in zip(spec.dims or (), shapes.get(spec.name, ()), strict=False):
                if (
                    isinstance(dim, str)
                    and dim.isidentifier()
                    and sizes.setdefault(dim, size) != size
                ):
                    raise ModelError(
                        f"At the {bound} shapes, the dimension '{dim}' is both {sizes[dim]} and "
                        f"{size}. Give it one size in every input."
                    )
        return sizes


def _check_shape(flag: str, name: str, shape: Shape, specs: dict[str, TensorSpec]) -> None:
    if (spec := specs.get(name)) is None:
        raise ModelError(
            f"{flag} names '{name}', which is not an input.{suggest(name, specs)} "
            f"The inputs are {describe(list(specs.values()))}."
        )
    if spec.decides_shape and len(shape) != _count(spec):
        raise ModelError(
            f"'{name}' decides a shape, so {flag} gives its values, and it takes {_count(spec)}."
        )
    if not spec.decides_shape and not spec.fits(shape):
        raise ModelError(
            f"{flag} gives '{name}' the shape {show_shape(shape)}, but the model takes "
            f"{show_shape(spec.dims)}. Only its open dimensions can be chosen."
        )


def _over(seen: Sequence[Shape], bound: str) -> Shape:
    pick = min if bound == "min" else max
    return seen[0] if bound == "opt" else tuple(map(pick, zip(*seen, strict=False)))


def _count(spec: TensorSpec) -> int:
    return math.prod(dim for dim in spec.dims or () if isinstance(dim, int))
