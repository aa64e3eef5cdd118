"""Named dimensions, which exporters also write as sums and products: `past_len + seq`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from routetune.evaluators.model.specs import TensorSpec

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST = 200
_NAME = r"[^\W\d]\w*"
# What `--dim NAME=SIZES` cannot have in a name.
_SEPARATORS = r"[=,]"
_PLACEHOLDER = re.compile(r"\W*|-\d+|none", re.IGNORECASE)


def is_placeholder(dim: object) -> bool:
    """Whether it only says "open", as `?`, `-1` and `None` do. Two such axes are not linked."""
    return _PLACEHOLDER.fullmatch(str(dim).strip()) is not None


def axis_name(spec: TensorSpec, axis: int) -> int | str:
    """An axis's fixed size or its name. One that `--dim` could not name is called `input.2`."""
    dim = (spec.dims or ())[axis]
    if dim is None or re.search(_SEPARATORS, str(dim)):
        return f"{re.sub(_SEPARATORS, '_', spec.name).strip()}.{axis}"
    return dim


def all_named(spec: TensorSpec) -> TensorSpec:
    """The same tensor, with a name for each open axis."""
    axes = range(len(spec.dims or ()))
    return replace(spec, dims=spec.dims and tuple(axis_name(spec, axis) for axis in axes))


def names(specs: Sequence[TensorSpec]) -> list[str]:
    """All that `--dim` can set: each open dimension, and the names within a formula."""
    return list(dict.fromkeys(_written(specs) + free_names(specs)))


def free_names(specs: Sequence[TensorSpec]) -> list[str]:
    """The names whose sizes settle every open dimension."""
    written = _written(specs)
    return list(dict.fromkeys(name for dim in written for name in names_in(dim, written)))


def names_in(dim: str, written: Sequence[str]) -> list[str]:
    """The names that a dimension's size follows from. For a plain name, that is itself.

    `seq-len` is a plain name, unless `seq` and `len` are among the `written` dimensions too.
    """
    within = re.findall(_NAME, dim)
    if not within or (re.fullmatch(r"[\w-]+", dim) and not set(within) <= set(written)):
        return [dim]
    return [dim] if _result(dim, dict.fromkeys(within, 64)) is None else within


def size(dim: int | str | None, known: Mapping[str, int]) -> int | None:
    """Return a dimension's size from the sizes of the names in it, or None if it has none."""
    if not isinstance(dim, str):
        return dim
    found = known[dim] if dim in known else _result(dim, known)
    return None if found is None or found < 0 else found


def _written(specs: Sequence[TensorSpec]) -> list[str]:
    return [dim for spec in specs for dim in all_named(spec).dims or () if isinstance(dim, str)]


def _result(formula: str, known: Mapping[str, int]) -> int | None:
    if len(formula) >= _LONGEST:
        return None
    try:
        return _value(ast.parse(formula.strip(), mode="eval").body, known)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None


def _value(node: ast.expr, known: Mapping[str, int]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, known), _value(node.right, known))
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    return known[node.id if isinstance(node, ast.Name) else ""]
