"""Named dimensions, which exporters also write as sums and products: `past_len + seq`."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence

from routetune.evaluators.model.specs import TensorSpec

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}
_LONGEST = 200


def names(specs: Sequence[TensorSpec]) -> list[str]:
    """Each open dimension as it is written, and the names within it."""
    written = [dim for spec in specs for dim in spec.dims or () if isinstance(dim, str)]
    within = [name for dim in written for name in re.findall(r"[^\W\d]\w*", dim)]
    return list(dict.fromkeys(written + within))


def size(dim: int | str | None, known: Mapping[str, int]) -> int | None:
    """Return a dimension's size from the sizes of the names in it, or None if it has none."""
    if not isinstance(dim, str):
        return dim
    if dim in known:
        return known[dim]
    if len(dim) >= _LONGEST:
        return None
    try:
        found = _value(ast.parse(dim.strip(), mode="eval").body, known)
    except (SyntaxError, ValueError, KeyError, ZeroDivisionError):
        return None
    return found if found >= 0 else None


def _value(node: ast.expr, known: Mapping[str, int]) -> int:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_value(node.left, known), _value(node.right, known))
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        return node.value
    return known[node.id if isinstance(node, ast.Name) else ""]
