"""The first call at a shape compiles its kernels and records its graph. `load` makes that call."""

import math

import numpy as np

from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.data.raw.tokenizing import MASKS
from routetune.evaluators.model.specs import ModelInfo
from routetune.evaluators.model.tensors import Tensors
from routetune.evaluators.tasks.inputs import profile_for
from routetune.evaluators.tasks.itemwise import ladder


def run(runner: Runner, info: ModelInfo) -> None:
    """The largest comes first, so that no buffer has to move, and passes through pinned memory."""
    # Not where values decide a shape, since these inputs are only zeros.
    profiles = (each for each in info.profiles if not each.values)
    steps = (ladder.shapes_at(profile, *step) for profile in profiles for step in info.ladder)
    largest_first = sorted(filter(None, steps), key=lambda s: -sum(map(math.prod, s.values())))
    for shapes in largest_first:
        inputs: Tensors = {
            spec.name: np.full(shapes[spec.name], spec.name in MASKS, spec.dtype)
            for spec in info.inputs
        }
        profile = profile_for(info, inputs)
        runner.bind(inputs, profile)
        if shapes is largest_first[0]:
            runner.infer(inputs, profile)
