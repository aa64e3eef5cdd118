import onnx_ir as ir
import pytest

from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import sites
from routetune.evaluators.passes.base import Context
from routetune.routes.knobs import Knob, Stage
from support import models

# The sites 'MatMul Nx12, 12x12 -> Nx12' and 'MatMul Nx12, 12x16 -> Nx16'. Users keep routes, so
# these must not change.
SQUARE, WIDE = "588f97", "e9f740"


def padded(name, batch=4):
    model = models.build(
        f"(float[{batch},12] x) => (float[{batch},16] y)",
        "a = MatMul(x, u) b = Relu(a) c = MatMul(b, v) d = Relu(c) y = MatMul(d, w)",
        u=models.normal(12, 12),
        v=models.normal(12, 12, seed=1),
        w=models.normal(12, 16),
    )
    inputs, shapes = {"x": models.normal(4, 12)}, {"x": (4, 12)}
    changed = ir.to_proto(
        sites.apply(ir.from_proto(model), [name], Context(Profile(*[shapes] * 3)))
    )
    assert models.rel(models.run(changed, inputs)["y"], models.run(model, inputs)["y"]) < 1e-6
    return [node.name.split("/")[0] for node in changed.graph.node if node.op_type == "Pad"]


@pytest.mark.parametrize("batch", [4, "batch"])
def test_a_kind_stands_for_all_identical_sites_at_any_batch(batch):
    assert padded(f"pad_channels=at-{SQUARE}", batch) == ["a", "c"]
    assert padded(f"pad_channels=except-{SQUARE}", batch) == ["y"]
    assert padded(f"pad_channels=at-{SQUARE}-{WIDE}", batch) == ["a", "c", "y"]


@pytest.mark.parametrize(
    ("name", "reason"),
    [("pad_channels=at-000000", "has no site 000000"), ("fold_constants=at-000000", "whole model")],
)
def test_a_site_that_cannot_act_fails_the_route(name, reason):
    with pytest.raises(RouteFailure, match=reason):
        padded(name)


def test_sites_have_one_spelling():
    knob = Knob("pad_channels", Stage.REWRITE, "off", ("off", "on"), takes_sites=True)
    assert knob.accept("AT-FFFFFF-00000a-ffffff") == "at-00000a-ffffff"
    assert [knob.accept(each) for each in ("ON", "at", "at-12", "at-00000g")] == ["on", *[None] * 3]
