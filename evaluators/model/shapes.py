"""Settles the optimisation profiles from the model, the user's shapes and their samples."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from routetune.configs.errors import about
from routetune.configs.profiles import ProfileRequest
from routetune.configs.settings import Settings
from routetune.configs.values import Shapes
from routetune.evaluators.errors import ModelError
from routetune.evaluators.model import defaults, dimensions, shape_checks
from routetune.evaluators.model.specs import (
    BOUNDS,
    Profile,
    TensorSpec,
    show_shape,
    with_wildcards,
)
from routetune.evaluators.model.tensors import Array, Tensors

Shape = tuple[int, ...]
_STAND_IN_SIZE = 64


class SizesNeededError(ModelError):
    """The model leaves sizes open, and nothing gives them."""

    stand_ins: Shapes
    """Shapes that will do where nothing is run."""


def resolve(
    inputs: Sequence[TensorSpec], settings: Settings, samples: Sequence[Tensors]
) -> tuple[tuple[Profile, ...], list[str]]:
    """Return the profiles, and a note for each assumption made."""
    resolvers = [Resolver(inputs, request, samples) for request in requests(settings)]
    with about("dim"):
        profiles = tuple(resolver.profile() for resolver in resolvers)
        for sample in samples:
            if not any(profile.takes(sample) for profile in profiles):
                raise shape_checks.out_of_range(sample, profiles[0])
    return profiles, list(dict.fromkeys(note for each in resolvers for note in each.notes))


def requests(settings: Settings) -> list[ProfileRequest]:
    """Return what is asked of each profile, with the sweep's own shapes filled in.

    One size in a profile picks the point to time within the sweep's own range, if it has one.
    """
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
    """Works out one profile.

    A size comes from the input's own shape, else its dimension's name, else the samples.
    """

    def __init__(
        self, inputs: Sequence[TensorSpec], request: ProfileRequest, samples: Sequence[Tensors] = ()
    ) -> None:
        self.inputs = inputs
        self._named = {spec.name: dimensions.all_named(spec).dims for spec in inputs}
        self._free_names = dimensions.free_names(inputs)
        self.request = request
        self.samples = samples
        self.notes: list[str] = []
        written = {"min": request.min_shapes, "opt": request.shapes, "max": request.max_shapes}
        names = [spec.name for spec in inputs]
        self.requested = {bound: with_wildcards(shapes, names) for bound, shapes in written.items()}
        with about("dim"):
            shape_checks.check_request(inputs, request, self.requested)
            self.symbols = {bound: self._symbols(bound) for bound in BOUNDS}
            self.symbols = {b: self.symbols["opt"] | self.symbols[b] for b in BOUNDS}
            for bound in ("opt", "max"):
                self._check_size({spec.name: self.known(spec, bound) or () for spec in inputs})

    def profile(self) -> Profile:
        """Return the profile, or raise ModelError if a size is missing or out of order."""
        opt = {spec.name: self._opt(spec) for spec in self.inputs}
        low = {spec.name: self._extreme(spec, "min", opt[spec.name]) for spec in self.inputs}
        high = {spec.name: self._extreme(spec, "max", opt[spec.name]) for spec in self.inputs}
        for spec in self.inputs:  # A call may leave an optional input out, whatever its range.
            if spec.default is not None and len(spec.default.shape) == len(opt[spec.name]):
                low[spec.name] = _over([low[spec.name], spec.default.shape], "min")
                high[spec.name] = _over([high[spec.name], spec.default.shape], "max")
        self._check_size(high)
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
        """Return an input's shape as far as the user's flags settle it."""
        if spec.name in self.requested[bound] and not spec.decides_shape:
            return self.requested[bound][spec.name]
        dims = self._named[spec.name]
        sizes = tuple(dimensions.size(dim, self.symbols[bound]) for dim in dims or ())
        return None if dims is None else sizes

    def _check_size(self, shapes: Mapping[str, Sequence[int | None]]) -> None:
        """Only sizes that the user typed can be a slip."""
        if self.request.dim or any(self.requested.values()):
            shape_checks.check_size(self.inputs, shapes)

    def _opt(self, spec: TensorSpec) -> Shape:
        sizes = self._filled(self.known(spec), self._seen(spec, "opt"))
        if sizes is None or None in sizes[1:]:
            example = "x".join(str(size or "N") for size in sizes) if sizes else "NxN"
            by_name = " ".join(f"--dim {shlex.quote(f'{dim}=N')}" for dim in self._unset())
            by_shape = f"--shapes {spec.name}:{example}"
            flags = f"{by_name} or {by_shape}" if by_name else by_shape
            raise self._sizes_needed(
                f"The input '{spec.name}' has open dimensions ({show_shape(spec.dims)}). Give "
                f"their sizes with {flags}, or give samples with --inputs."
            )
        if None in sizes:  # Only a first dimension, the batch, may be left unsaid.
            self.notes.append(f"The batch size of '{spec.name}' is taken as 1. --shapes sets it.")
        return tuple(1 if size is None else size for size in sizes)

    def _sizes_needed(self, message: str) -> SizesNeededError:
        """The error, with made-up shapes: 1 for what is only ever a first dimension, else 64."""
        later = {dim for spec in self.inputs for dim in (spec.dims or ())[1:] if dim is not None}
        stand_ins = dict(self.requested["opt"])
        for spec in self.inputs:
            known = self.known(spec)
            if spec.name in stand_ins or known is None or self._sampled(spec):
                continue
            if spec.decides_shape:
                stand_ins[spec.name] = (1,) * shape_checks.value_count(spec)
                continue
            sizes = []
            for axis, (size, dim) in enumerate(zip(known, spec.dims or (), strict=True)):
                made_up = _STAND_IN_SIZE if axis or dim in later else 1
                sizes.append(made_up if size is None else size)
            stand_ins[spec.name] = tuple(sizes)
        error = SizesNeededError(message)
        error.stand_ins = stand_ins
        return error

    def _unset(self) -> list[str]:
        """Name the unsized dimensions of every input, so that one message asks for all."""
        unsampled = (spec for spec in self.inputs if not self._sampled(spec))
        own = dimensions.names([spec for spec in unsampled if not spec.decides_shape])
        return [n for n in self._free_names if n in own and n not in self.symbols["opt"]]

    def _extreme(self, spec: TensorSpec, bound: str, opt: Shape) -> Shape:
        """A shape given as opt has a range only where the user gives one."""
        if spec.name in self.requested["opt"] and spec.name not in self.requested[bound]:
            ranged = self._symbols(bound)
            dims = self._named[spec.name]
            sizes = None if dims is None else tuple(ranged.get(str(dim)) for dim in dims)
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
        opt = self.requested["opt"].get(spec.name)
        if opt is None and not seen:
            example = "x".join("N" * shape_checks.value_count(spec))
            raise self._sizes_needed(
                f"The values of '{spec.name}' decide a shape, so they cannot be random. Give them "
                f"as --shapes {spec.name}:{example}, or with --inputs."
            )
        return [list(self.requested[b].get(spec.name) or opt or _over(seen, b)) for b in BOUNDS]

    def _symbols(self, bound: str) -> dict[str, int]:
        """The sizes of named dimensions, which all inputs share."""
        index = BOUNDS.index(bound)
        sizes = {name: each[index % len(each)] for name, each in self.request.dim.items()}
        shapes: Shapes = self.requested[bound]
        for spec in self.inputs:
            if spec.decides_shape:
                continue
            dims = self._named[spec.name] or ()
            for dim, size in zip(dims, shapes.get(spec.name, ()), strict=False):
                is_free = isinstance(dim, str) and dim in self._free_names
                if is_free and (first := sizes.setdefault(str(dim), size)) != size:
                    raise ModelError(
                        f"At the {bound} shapes, the dimension '{dim}' is both {first} and "
                        f"{size}. Give it one size in every input."
                    )
        return sizes


def _over(seen: Sequence[Shape], bound: str) -> Shape:
    """Return the least or greatest size of each dimension or, for opt, the first shape."""
    pick = min if bound == "min" else max
    return seen[0] if bound == "opt" else tuple(map(pick, zip(*seen, strict=False)))
