"""Finds the passes by reading their declarations from the source.

The coordinator needs every pass's traits to list a model's knobs. Importing the passes would load
ONNX's libraries, which takes some fifty times as long as this.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from routetune.evaluators.passes.traits import KernelTraits, Load, PrecisionTraits, Prior, Traits

_FOLDER = Path(__file__).parent
_KINDS = {
    "Preparation": Traits,
    "Pattern": Traits,
    "Precision": PrecisionTraits,
    "Kernel": KernelTraits,
}
# A call at the top level, on one line or up to the bracket that closes it at the margin.
_DECLARATION = re.compile(rf"^(\w+) = (({'|'.join(_KINDS)})\((?:\n(?: .*\n)*\)|.*))", re.MULTILINE)
_ENUMS = {kind.__name__: kind for kind in (Prior, Load)}


@dataclass(frozen=True)
class Declaration:
    """A pass's traits, and where the pass itself is."""

    traits: Traits
    module: str
    variable: str


@cache
def declared() -> dict[str, Declaration]:
    """Every pass by its name, in the order of application."""
    paths = (
        path for folder in (_FOLDER, _FOLDER.with_name("kernels")) for path in folder.rglob("*.py")
    )
    found = [each for path in paths for each in _declared_in(path)]
    found.sort(key=lambda each: (each.traits.order, each.traits.name))
    by_name = {each.traits.name: each for each in found}
    if twins := [each for each in found if by_name[each.traits.name] is not each]:
        raise ValueError(f"{twins[0].module} gives its pass a name that another has.")
    return by_name


def _declared_in(path: Path) -> Iterator[Declaration]:
    module = ".".join(
        [__package__.rpartition(".")[0], *path.relative_to(_FOLDER.parent).with_suffix("").parts]
    )
    for variable, source, kind in _DECLARATION.findall(path.read_text("utf-8")):
        call = ast.parse(source, mode="eval").body
        assert isinstance(call, ast.Call)
        names = {field.name for field in fields(_KINDS[kind])}
        try:
            given = {k.arg: _literal(k.value) for k in call.keywords if k.arg and k.arg in names}
        except ValueError as error:
            raise ValueError(f"{path}: write each trait of {variable} as a literal.") from error
        yield Declaration(_KINDS[kind](**given), module.removesuffix(".__init__"), variable)


def _literal(node: ast.expr) -> Any:
    match node:
        case ast.Attribute(ast.Name(kind), member) if kind in _ENUMS:
            return _ENUMS[kind][member]
        case ast.Tuple(items):
            return tuple(map(_literal, items))
    return ast.literal_eval(node)
