"""Changes to a model's graph, rewrites and precisions alike, in a folder for each family.

A module here declares a pass by assigning a `Pattern`, a `Preparation` or a `Precision` at its top
level, and one in `kernels` by assigning a `Kernel`. Asking for traits imports no pass, and no ONNX
library.
"""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING

from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.passes.declarations import declared
from routetune.evaluators.passes.traits import KernelTraits, PrecisionTraits, Traits

if TYPE_CHECKING:
    import onnx_ir as ir

    from routetune.evaluators.passes.base import Pass


def rewrites() -> dict[str, Traits]:
    """The traits of each pass that is a knob of its own, in the order of application."""
    traits = (each.traits for each in declared().values())
    return {each.name: each for each in traits if not isinstance(each, PrecisionTraits)}


def precisions() -> dict[str, PrecisionTraits]:
    """The traits of each value of the `precision` knob, apart from the repaired forms."""
    traits = (each.traits for each in declared().values())
    return {each.name: each for each in traits if isinstance(each, PrecisionTraits)}


def kernels() -> dict[str, KernelTraits]:
    """Those of the rewrites that give regions to a kernel."""
    return {name: each for name, each in rewrites().items() if isinstance(each, KernelTraits)}


def repaired_forms() -> dict[str, str]:
    """For each precision that can repair itself, what that form is called."""
    return {name: each.repaired for name, each in precisions().items() if each.repaired}


def changing_inputs(names: Collection[str]) -> list[str]:
    """Those of these knobs that give an engine other inputs than the model's."""
    return [name for name, each in rewrites().items() if each.changes_inputs and name in names]


def named(name: str) -> "Pass":
    """Import one pass."""
    declaration = declared()[name]
    found: Pass = getattr(import_module(declaration.module), declaration.variable)
    return found


def offered(model: "ir.Model", info: ModelInfo) -> ModelInfo:
    """The description, with the rewrites that suit the model. This uses the model up."""
    from routetune.evaluators.passes import driver
    from routetune.evaluators.passes.base import Context

    found = driver.matching(model, Context(info.profile, info), list(map(named, rewrites())))
    return replace(
        info,
        rewrites={each.name: each.help for each in found},
        approximate=tuple(each.name for each in found if not each.exact),
    )
