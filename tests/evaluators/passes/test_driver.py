import onnx_ir as ir

from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import driver
from routetune.evaluators.passes.base import Context, Preparation
from support import models


def test_any_preparation_that_is_asked_for_is_applied():
    def sign(model, context):
        model.doc_string = "prepared"
        return True

    shapes = {"x": (4, 32)}
    rewrites = [Preparation(name="sign", help="", run=sign)]
    model = driver.apply(
        ir.from_proto(models.mlp()), Context(Profile(shapes, shapes, shapes)), rewrites
    )
    assert model.doc_string == "prepared"
