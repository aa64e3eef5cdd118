import numpy as np
import pytest

from support.models import build, normal, operators, signature
from support.rewriting import equivalent, offered


def attention(leading, queries, keys, mask=None, guarded=False):
    shapes = {"q": (*leading, queries, 4), "k": (*leading, 4, keys), "v": (*leading, keys, 3)}
    body = f"""
        product = MatMul(q, k)
        scores = Mul(product, scale)
        {"masked = Add(scores, mask)" if mask is not None else ""}
        p = Softmax<axis=-1>({"scores" if mask is None else "masked"})
        {"empty = IsNaN(p) kept = Where(empty, zero, p)" if guarded else ""}
        y = MatMul({"kept" if guarded else "p"}, v)
    """
    masks = {} if mask is None else {"mask": mask}
    return build(signature(len(leading) + 2, **shapes), body, scale=0.5, zero=0.0, **masks)


@pytest.mark.parametrize(
    ("leading", "queries", "keys", "softmaxes"),
    [
        ((2, 6), 1026, 20, 1),
        (("N", 6), 700, 20, 1),
        ((2, 6), 1025, 20, 3),
        ((1, 12), 1026, 690, 3),
        ((12,), 700, 20, 2),
        ((2, 1), 1026, 20, 1),
    ],
)
def test_pieces_share_a_batch_where_that_copies_little(leading, queries, keys, softmaxes):
    rewritten = equivalent(attention(leading, queries, keys), "split_attention")
    assert operators(rewritten).count("Softmax") == softmaxes
    assert "split_attention" not in offered(rewritten)


@pytest.mark.parametrize("shape", [(20,), (2, 1, 1, 20), (700, 20), (1, 6, 700, 20)])
def test_each_piece_gets_its_rows_of_the_mask(shape):
    equivalent(attention((2, 6), 700, 20, normal(*shape)), "split_attention")


def test_a_fully_masked_row_still_gives_zeros():
    mask = normal(700, 20)
    mask[500] = -np.inf
    equivalent(attention((2, 6), 700, 20, mask, guarded=True), "split_attention")


def test_a_causal_piece_reads_no_later_keys():
    mask = np.triu(np.full((700, 700), -np.inf), 1)
    rewritten = equivalent(attention((1, 12), 700, 700, mask), "split_attention")
    shapes = {
        each.name: [d.dim_value for d in each.type.tensor_type.shape.dim]
        for each in rewritten.graph.value_info
    }
    softmaxes = [node for node in rewritten.graph.node if node.op_type == "Softmax"]
    assert [shapes[node.output[0]][-2:] for node in softmaxes] == [[350, 350], [350, 700]]


@pytest.mark.parametrize(("leading", "queries"), [((1, 11), 1024), ((4, 8), 640)])
def test_attention_that_gets_a_fast_kernel_is_left(leading, queries):
    assert "split_attention" not in offered(attention(leading, queries, 20))
