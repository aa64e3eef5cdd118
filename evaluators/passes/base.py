"""What a pass is, and what it is told."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.passes.precision.repair import Suspect
from routetune.evaluators.passes.recipe import Recipe
from routetune.evaluators.passes.traits import PrecisionTraits, Traits


@dataclass(frozen=True)
class Context:
    """All that a pass may know, beside the graph."""

    profile: Profile
    """One range that holds every shape that the engine must take."""
    info: ModelInfo | None = None
    """None for a graph that is no user's model, such as a piece that is cut out to be timed."""
    workload: Workload | None = None
    """None then too, and while a model is inspected."""
    recipe: Recipe = field(default_factory=Recipe)

    @property
    def has_one_shape(self) -> bool:
        is_one_call = self.info is None or self.info.is_one_call
        return is_one_call and self.profile.is_one_point and not self.profile.values


Hook = Callable[[ir.Model, Context], None]


@dataclass(frozen=True, kw_only=True)
class Pass(Traits):
    """One change to the graph. Write one of the three kinds below."""

    check: Hook | None = None
    """Sees the model after all rewrites, and raises RouteFailure if it must not be built."""
    finish: Hook | None = None
    """Does the part of its work that must follow the precision."""


@dataclass(frozen=True, kw_only=True)
class Preparation(Pass):
    """A rewrite that acts on the whole model, before any pattern is sought."""

    run: Callable[[ir.Model, Context], bool]
    """Returns whether it changed anything."""


@dataclass(frozen=True, kw_only=True)
class Pattern(Pass):
    """A rewrite that is tried at each node, with constants folded and shapes inferred."""

    match: Callable[[ir.Node], Any]
    """Returns what `replace` needs, or None. It changes nothing."""
    replace: Callable[[Any], None]
    suits: Callable[[Any, Context], bool] | None = None
    """It is offered only if this holds for each of its matches."""
    needs_sizes: bool = False
    """Whether it must know dimensions other than the batch."""
    needs_batch: bool = False
    """Whether it must know the batch too."""
    needs_one_shape: bool = False
    """Whether it is offered only where every call has the same shapes."""
    needs_symbols: bool = False
    """Whether it compares open dimensions, through `symbols`."""
    forwards: bool = False
    """Whether a match grows from its first node. Most grow from their last, and are sought from
    the outputs backwards, so that the longest form is met first."""


@dataclass(frozen=True, kw_only=True)
class Precision(PrecisionTraits, Pass):
    """A change of type, which follows the rewrites. It spares the nodes that the recipe keeps."""

    run: Hook
    suspects: Callable[[ir.Model, Context], list[Suspect]] | None = None
    """The nodes that its `repaired` form may change, most likely first."""
