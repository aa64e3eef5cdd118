"""Has TensorRT-RTX compile an open plan's kernels at a shape that is safe to start from.

It keeps a kernel for other shapes than the one that it was compiled for. Compiled for a product of
one row, or an image of one pixel, the kernel does not broadcast its bias, and is then wrong on
every other row, with no error (measured on 1.4). Only the first call after a plan is loaded decides
this, whatever its saved kernels hold. So that call is ours, at the largest shapes.
"""

import numpy as np

from routetune.evaluators.backends.trt.context import StreamContext
from routetune.evaluators.backends.trt.loaded_plan import Loaded, LoadedPlan
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.tensors import Array, Tensors

_OPT, _MAX = 1, 2


def prime(plan: LoadedPlan) -> None:
    """Run each profile once, on zeros, unless the plan has only one shape."""
    shapes = {name: tuple(plan.engine.get_tensor_shape(name)) for name in plan.inputs}
    is_open = any(name in plan.on_host or -1 in shape for name, shape in shapes.items())
    if not (plan.compiles_kernels and is_open):
        return
    for profile in range(plan.engine.num_optimization_profiles):
        try:
            _run(plan, profile, _MAX)
        except RouteFailure:  # A decoder's logits for its most and longest prompts may not fit.
            plan.library.errors.clear()
            _run(plan, profile, _OPT)
    plan.save_kernels()


def _run(plan: LoadedPlan, profile: int, bound: int) -> None:
    run_once(plan, {name: _input(plan, name, profile, bound) for name in plan.inputs}, profile)


def run_once(plan: Loaded, inputs: Tensors, profile: int) -> None:
    """In a context of its own. The plan's other contexts share the kernels that this compiles."""
    context = StreamContext(plan)
    try:
        context.bind(inputs, profile)
        context.enqueue()
        context.stream.wait()
    finally:
        context.close()


def _input(plan: LoadedPlan, name: str, profile: int, bound: int) -> Array:
    if name in plan.on_host:
        values = plan.engine.get_tensor_profile_values(profile, name)[bound]
        shape = tuple(plan.engine.get_tensor_shape(name))
        return np.array(values, plan.dtypes[name]).reshape(shape)
    shape = plan.engine.get_tensor_profile_shape(name, profile)[bound]
    return np.zeros(tuple(shape), plan.dtypes[name])
