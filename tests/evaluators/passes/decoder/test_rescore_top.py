import numpy as np
import onnx_ir as ir
import pytest

from routetune.evaluators.model import normalize
from routetune.evaluators.passes.precision import dynamic
from routetune.evaluators.passes.recipe import Recipe
from support.models import build, normal, run
from support.rewriting import applied, equivalent, offered

TABLE = normal(5000, 16)
IDS = np.array([[7, 4000], [1, 2]])


def decoder(vocabulary=5000, cache="Concat<axis=1>(past, x)", ending="Add(product, bias)"):
    return build(
        "(int64[2,2] ids, float[2,3,16] past) => (float[2,2,?] y, float[2,?,16] present)",
        f"""x = Gather(table, ids) present = {cache} tied = Transpose(table)
            hidden = Tanh(x) product = MatMul(hidden, tied) y = {ending}""",
        table=TABLE[:vocabulary],
        bias=normal(vocabulary),
    )


@pytest.mark.parametrize("ending", ["Add(product, bias)", "MatMul(hidden, tied)"])
def test_the_likeliest_tokens_keep_their_logits_in_8_bits(ending):
    model, inputs = decoder(ending=ending), {"ids": IDS, "past": normal(2, 3, 16)}
    rewritten = equivalent(model, "rescore_top", **inputs)
    assert sum(list(each.dims) == [5000, 16] for each in rewritten.graph.initializer) == 1
    expected = run(model, inputs)["y"]
    likeliest = np.argsort(expected)[..., -8:]

    def error(candidate):
        quantized = normalize.upgrade_opset(ir.from_proto(candidate), dynamic.PASS.opset)
        dynamic.quantize(quantized, Recipe())
        found = run(ir.to_proto(quantized), inputs)["y"]
        return np.abs(np.take_along_axis(found - expected, likeliest, -1)).max()

    assert error(rewritten) < 1e-5 < 1e-2 < error(applied(model, "fold_constants"))


def test_a_small_vocabulary_or_a_model_without_a_cache_is_left_alone():
    assert "rescore_top" not in offered(decoder(vocabulary=100))
    assert "rescore_top" not in offered(decoder(cache="Add(x, x)"))
