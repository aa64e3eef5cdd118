"""Assertions about one rewrite."""

import onnx
import onnx_ir as ir

from routetune.evaluators import passes
from routetune.evaluators.model.specs import Profile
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


def offered(model, ranged=False):
    found = passes.matching(_fresh(model), _profile(model, ranged), steps=ranged)
    return {each.name for each in found}


def applied(model, *names, ranged=False):
    return ir.to_proto(passes.apply(_fresh(model), names, _profile(model, ranged)))


def equivalent(model, name, tolerance=1e-5, ranged=False, **given):
    """Assert that it is offered, is valid, repeats, and gives the same outputs. Return it."""
    assert name in offered(model, ranged)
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
