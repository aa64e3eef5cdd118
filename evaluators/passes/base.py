"""What a rewrite is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from routetune.evaluators.model.specs import Profile


@dataclass(frozen=True, kw_only=True)
class Rewrite:
    """A change to the graph that is offered as a knob of the same name."""

    name: str
    help: str
    exact: bool = True
    """Whether it computes the same function, apart from rounding."""


@dataclass(frozen=True, kw_only=True)
class Preparation(Rewrite):
    """Acts on the whole model, before any pattern is sought."""

    run: Callable[[ir.Model, Profile], bool]
    """Returns whether it changed anything."""


@dataclass(frozen=True, kw_only=True)
class Pattern(Rewrite):
    """Is tried at each node of a graph whose constants are folded and whose shapes are inferred."""

    match: Callable[[ir.Node], Any]
    """Returns what `replace` needs, or None. It changes nothing."""
    replace: Callable[[Any], None]
    opset: int = 13
    """The lowest that its replacement can be written in."""
    needs_sizes: bool = False
    """Whether it must know dimensions other than the batch."""
    needs_batch: bool = False
    """Whether it must know the batch too."""
    needs_symbols: bool = False
    """Whether it compares open dimensions, through `symbols`."""
    needs_steps: Callable[[Any], bool] | None = None
    """Whether a match suits only a decoder whose steps take one token, of one sequence."""
    forwards: bool = False
    """Whether a match grows from its first node. Most grow from their last, and are sought from
    the outputs backwards, so that the longest form is met first."""
