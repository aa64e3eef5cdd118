import pytest

from support.models import build, normal, signature
from support.rewriting import equivalent, offered

HEADS = (6, 2, 5, 8)
SHAPES = {"joined": [12, 5, 8], "parted": [6, 2, 5, 5], "flat": [12, 5, 5], "heads": [6, 2, 5, 8]}
SHAPES |= {"windows": [2, 3, 2, 5, 5]}
WEIGHTS = {"bias": normal(2, 5, 5), "shifts": normal(3, 1, 5, 5, seed=1), "root": 3.0}
PRODUCT = "kt = Transpose<perm=[0,1,3,2]>(k) s = MatMul(q, kt)"
JOINED = """q3 = Reshape(q, joined) k3 = Reshape(k, joined) v3 = Reshape(v, joined)
kt = Transpose<perm=[0,2,1]>(k3) s = MatMul(q3, kt)"""


def network(body, shape=HEADS, **more):
    used = {name: value for name, value in (SHAPES | WEIGHTS).items() if f" {name})" in body}
    return build(signature(len(shape), q=shape, k=shape, v=shape, **more), body, **used)


FORMS = {
    "shifted windows": network(
        f"""{PRODUCT} a = Add(s, bias) b = Reshape(a, windows) c = Add(b, shifts)
        d = Reshape(c, parted) p = Softmax(d) y = MatMul(p, v)"""
    ),
    "heads in the batch": network(
        f"{JOINED} a = Div(s, root) p = Softmax(a) m = MatMul(p, v3) y = Reshape(m, heads)"
    ),
    "the same, with a mask that is an input": network(
        f"""{JOINED} a = Reshape(s, parted) b = Add(mask, a) c = Reshape(b, flat) p = Softmax(c)
        m = MatMul(p, v3) y = Reshape(m, heads)""",
        mask=(6, 1, 1, 5),
    ),
    "a mask for each joined head": network(
        f"{JOINED} a = Add(s, mask) p = Softmax(a) m = MatMul(p, v3) y = Reshape(m, heads)",
        mask=(12, 1, 5),
    ),
    "an axis of windows": network(
        """qs = Div(q, root) kt = Transpose<perm=[0,1,2,4,3]>(k) s = MatMul(qs, kt)
        a = Add(s, mask) p = Softmax<axis=4>(a) y = MatMul(p, v)""",
        (2, 3, 2, 5, 8),
        mask=(3, 1, 1, 5),
    ),
}


@pytest.mark.parametrize("model", FORMS.values(), ids=FORMS)
def test_it_brings_out_attention_that_a_kernel_takes(model):
    assert "cudnn_attention" in offered(equivalent(model, "regroup_attention"))


def test_joined_heads_need_no_reshape_at_all():
    rewritten = equivalent(FORMS["heads in the batch"], "regroup_attention")
    assert "Reshape" not in {node.op_type for node in rewritten.graph.node}


@pytest.mark.parametrize(
    "body",
    [
        f"{PRODUCT} a = Add(s, bias) p = Softmax(a) y = MatMul(p, v)",
        f"{JOINED} p = Softmax<axis=1>(s) m = MatMul(p, v3) y = Reshape(m, heads)",
        f"{JOINED} p = Softmax(s) m = MatMul(p, v3) n = MatMul(p, m) y = Reshape(n, heads)",
    ],
    ids=["four axes already", "over the queries", "weights that are read twice"],
)
def test_other_forms_are_left(body):
    assert "regroup_attention" not in offered(network(body))
