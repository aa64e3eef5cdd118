"""Assertions about one rewrite."""

import onnx
import onnx_ir as ir

from routetune.evaluators import rewrites
from routetune.evaluators.model.specs import Profile
from support.models import normal, rel, run


def _shapes(model):
    dims = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    return {name: tuple(dim.dim_value or 2 for dim in shape) for name, shape in dims.items()}


def _fresh(model):
    return ir.from_proto(onnx.load_from_string(model.SerializeToString()))


def offered(model):
    return {each.name for each in rewrites.matching(_fresh(model), Profile(*[_shapes(model)] * 3))}


def applied(model, *names):
    return ir.to_proto(rewrites.apply(_fresh(model), names, Profile(*[_shapes(model)] * 3)))


def equivalent(model, name, tolerance=1e-5, **given):
    """Assert that it is offered, is valid, repeats, and gives the same outputs. Return it."""
    assert name in offered(model)
    rewritten = applied(model, name)
    onnx.checker.check_model(rewritten, full_check=True)
    assert rewritten == applied(model, name)
    inputs = {
        key: normal(*shape, seed=ord(key[0])) for key, shape in _shapes(model).items()
    } | given
    before, after = run(model, inputs), run(rewritten, inputs)
    assert list(before) == list(after)
    for key, expected in before.items():
        assert rel(after[key], expected) < tolerance
    return rewritten
