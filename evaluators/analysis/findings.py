"""What an explanation is made from. These load no runtime."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from routetune.evaluators.data.samples.workload import Workload
from routetune.evaluators.model.specs import Profile

Selection = tuple[int, ...]
"""Some of a model's steps, by their places in the order in which they run."""


@dataclass(frozen=True)
class Subject:
    """One trial's model, and the sample that it is examined on."""

    model: Path
    baseline: Path
    """The model whose tensors, computed in fp32, are the right values of those of the same name."""
    workload: Workload = field(hash=False)
    sample: int
    profile: int
    tf32: bool
    """Whether the factors of an fp32 product may be rounded to TF32."""
    folder: Path
    """Where the baseline's tensors are kept, once they are computed."""


@dataclass(frozen=True)
class Node:
    """One node, as people know it."""

    name: str
    operator: str


@dataclass(frozen=True)
class Deviation:
    """How far one tensor is from its right value, by the gate's `auto` loss."""

    error: float
    place: str = ""
    """Where in the tensor the error is worst, and the two values there."""
    chance: float = 0.0
    """For integers: the error that one near tie, rounded the other way, would give."""


Deviations = Mapping[str, Deviation]
"""By the tensor's name."""


@dataclass(frozen=True)
class WorstSample:
    """The sample on which an engine is furthest from the reference."""

    index: int
    profile: int
    label: str
    deviations: Deviations


@dataclass(frozen=True)
class Piece:
    """Some steps, cut out as a model of their own, with a sample and its right outputs."""

    model: Path
    inputs: Path
    reference: Path
    profiles: tuple[Profile, ...]
    """Empty if its shapes are fixed."""
    nodes: Sequence[Node]
    """Without those that only make constants or change a type."""
    rounding: Deviations
    """For each output, what rounding each result to its written type comes to."""


@dataclass(frozen=True)
class Drift:
    """The error that one step's result has when the model is computed as it is written."""

    step: int
    node: Node
    tensor: str
    before: float
    """The worst error among its inputs."""
    after: float
    overflows: bool
    largest: float
    """The largest finite size among the right values."""


@dataclass(frozen=True)
class Trail:
    """How the error of a model's output comes about, with no engine involved."""

    first: Drift
    """The step from which on it stays large, all the way to the output."""
    largest: Sequence[Drift]
    """The steps that add most to it, the worst first."""
    upstream: Selection
    """The first step, and all that it depends on."""


@dataclass(frozen=True)
class Gap:
    """How far one layer is above its roofline."""

    nodes: Sequence[str]
    ms: float


@dataclass(frozen=True)
class Region:
    """One kind of site of a rewrite, cut out in two forms that compute the same."""

    rewrite: str
    kind: str
    description: str
    count: int
    """How many sites of this kind the model has."""
    gap_ms: float
    """Of the layers at all of them together."""
    inputs: Path
    profiles: tuple[Profile, ...]
    plain: Path
    rewritten: Path


@dataclass(frozen=True)
class SiteMap:
    """Where one rewrite can act in a model."""

    rewrite: str
    kinds: tuple[str, ...]
    regions: Sequence[Region]
    """Only those that are far from their rooflines."""
