"""Assertions about one rewrite."""

import onnx
import onnx_ir as ir

from routetune.evaluators import passes
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import driver, sites
from routetune.evaluators.passes.base import Context
from support.models import normal, rel, run


def _shapes(model, open_size=2):
    dims = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    return {
        name: tuple(dim.dim_value or open_size for dim in shape) for name, shape in dims.items()
    }


def _fresh(model):
    return ir.from_proto(onnx.load_from_string(model.SerializeToString()))


def _profile(model, ranged):
    return Profile(*(_shapes(model, size) for size in ((1, 2, 3) if ranged else (2, 2, 2))))


def offered(model, ranged=False, context=None):
    every = list(map(passes.named, passes.rewrites()))
    found = driver.matching(_fresh(model), context or Context(_profile(model, ranged)), every)
    return {each.name for each in found}


def applied(model, *names, ranged=False, profile=None):
    context = Context(profile or _profile(model, ranged))
    return ir.to_proto(sites.apply(_fresh(model), names, context))


def equivalent(model, name, tolerance=1e-5, ranged=False, context=None, **given):
    """Assert that it is offered, is valid, repeats, and gives the same outputs. Return it."""
    assert name in offered(model, ranged, context)
    rewritten = applied(model, name, ranged=ranged)
    onnx.checker.check_model(rewritten, full_check=True)
    assert rewritten == applied(model, name, ranged=ranged)
    inputs = {
        key: normal(*shape, seed=ord(key[0])) for key, shape in _shapes(model).items()
    } | given
    before, after = run(model, inputs), run(rewritten, inputs)
    assert list(before) == list(after)
    for key, expected in before.items():
        assert rel(after[key], expected) < tolerance
    return rewritten
