"""The first call at a shape compiles its kernels and records its graph. `load` makes that call."""

import math
from collections.abc import Iterable

import numpy as np

from routetune.configs.values import Shapes
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.data.raw.tokenizing import MASKS
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.inputs import profile_for
from routetune.evaluators.tasks.itemwise import ladder


def ladder_shapes(info: ModelInfo) -> list[Shapes]:
    """Those of each step, in each profile that has it."""
    steps = (ladder.shapes_at(profile, *step) for profile in info.profiles for step in info.ladder)
    return list(filter(None, steps))


def run(runner: Runner, info: ModelInfo, wanted: Iterable[Shapes]) -> None:
    """The largest comes first, so that no buffer has to move, and passes through pinned memory."""
    gated = (each for each in wanted if any(_holds(profile, each) for profile in info.profiles))
    largest_first = sorted(gated, key=lambda shapes: -sum(map(math.prod, shapes.values())))
    for shapes in largest_first:
        inputs: Tensors = {
            spec.name: np.full(shapes[spec.name], spec.name in MASKS, spec.dtype)
            for spec in info.inputs
        }
        profile = profile_for(info, inputs)
        runner.bind(inputs, profile)
        if shapes is largest_first[0]:
            runner.infer(inputs, profile)


def _holds(profile: Profile, shapes: Shapes) -> bool:
    """Not where values decide a shape, since these inputs are only zeros."""
    has_all = shapes.keys() == profile.opt.keys() and not profile.values
    return has_all and all(profile.holds(name, shape) for name, shape in shapes.items())
