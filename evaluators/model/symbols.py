"""Shapes in terms of the inputs' open dimensions, for patterns that must compare them.

ONNX's own inference loses them at the first Reshape with a computed target. These are kept beside
each value and never written into the model, so a wrong one can cost no more than a route.
"""

import onnx_ir as ir

from routetune.evaluators.model.dimensions import is_placeholder
from routetune.evaluators.model.graph import Value

Dims = list[int | str | None]
_KEY = "routetune.dims"
_STALE = "routetune.had_stale_shapes"


def annotate(model: ir.Model) -> None:
    """Work out the dimensions that `dims` and `sizes` give."""
    values = _computed(model)
    if all(map(_is_static, values)):
        return
    if copy := _inferred(model, trust_sizes=True):
        for value, inferred in zip(values, _computed(copy), strict=True):
            value.meta[_KEY] = _dims(inferred)


def forget_stale_shapes(model: ir.Model) -> bool:
    """Drop the declared shapes if one has a number where an input's open dimension arrives.

    That is what is left when a model is made dynamic by editing its inputs alone. Return whether
    it was so. A model is examined only once.
    """
    if _STALE not in model.meta:
        model.meta[_STALE] = _has_stale_shapes(model)
        if model.meta[_STALE]:
            for value in _computed(model):
                value.shape = None if value.shape is None else ir.Shape([None] * len(value.shape))
    return bool(model.meta[_STALE])


def has_placeholders(model: ir.Model) -> bool:
    """Whether an input's axis has a name such as `?`, which a runtime takes for a real one."""
    return any(map(_has_placeholder, model.graph.inputs))


def forget_placeholders(model: ir.Model) -> None:
    """Leave those axes without a name, or TensorRT would hold them all to one size."""
    for value in filter(_has_placeholder, [*model.graph.inputs, *_computed(model)]):
        value.shape = ir.Shape(_dims(value))


def _has_placeholder(value: ir.Value) -> bool:
    named = (dim.value for dim in value.shape or () if not isinstance(dim, int))
    return any(name and is_placeholder(name) for name in named)


def _has_stale_shapes(model: ir.Model) -> bool:
    if all(map(_is_static, model.graph.inputs)):
        return False
    copy = _inferred(model, trust_sizes=False)
    if copy is None:
        return False
    names = {dim for value in copy.graph.inputs for dim in _dims(value) if isinstance(dim, str)}
    return any(
        isinstance(declared, int) and real in names
        for value, inferred in zip(_computed(model), _computed(copy), strict=True)
        for declared, real in zip(_dims(value), _dims(inferred), strict=False)
    )


def dims(value: Value) -> Dims:
    """Each dimension as a number, a name, or None. Empty if even the rank is unknown."""
    if value is None:
        return []
    own, inferred = _dims(value), value.meta.get(_KEY)
    if not inferred or len(own) != len(inferred):
        return own or list(inferred or ())
    return [a if isinstance(a, int) else b for a, b in zip(own, inferred, strict=True)]


def sizes(value: Value) -> list[int | None]:
    """Each dimension as a number, or None where it is open."""
    return [dim if isinstance(dim, int) else None for dim in dims(value)]


def same(first: Dims, second: Dims) -> bool:
    """Whether they are known to be equal."""
    return first == second and None not in first


def _inferred(model: ir.Model, *, trust_sizes: bool) -> ir.Model | None:
    """A copy with its shapes worked out afresh. It shares the weights."""
    try:
        from onnx_shape_inference import infer_symbolic_shapes

        copy = model.clone()
        for value in copy.graph.inputs:
            if value.shape is not None:
                value.shape = ir.Shape(_dims(value))
        for value in _computed(copy):
            if not (trust_sizes and _is_static(value)):
                value.shape = None  # What is there already would be kept.
        infer_symbolic_shapes(copy, warn_on_missing=False, adopt_declared_symbols=False)
    except Exception:  # It gives up in many ways on unusual graphs. ONNX's shapes then stand.
        return None
    return copy


def _is_static(value: ir.Value) -> bool:
    return value.shape is not None and all(isinstance(d, int) and d >= 0 for d in value.shape)


def _computed(model: ir.Model) -> list[ir.Value]:
    return [value for node in model.graph.all_nodes() for value in node.outputs]


def _dims(value: ir.Value) -> Dims:
    written = (dim if isinstance(dim, int) else dim.value for dim in value.shape or ())
    found = (None if is_placeholder(dim) else dim for dim in written)
    # A quotient whose names cancel is still written as text.
    return [int(dim) if isinstance(dim, str) and dim.isdecimal() else dim for dim in found]
