"""Every rewrite of attention reads a mask that overwrites the scores, as `masked_fill` does."""

import numpy as np
import pytest

from support.models import build, normal, operators, tensor
from support.rewriting import equivalent

LOWEST = float(np.finfo(np.float32).min)
FILLS = [
    "t = Where(hidden, lowest, s)",
    "seen = Not(hidden) t = Where(seen, s, lowest)",
    "all = Shape(s) wide = Expand(hidden, all) t = Where(wide, lowest, s)",
]
ATTEND = "p = MatMul(q, kt) s = Div(p, scale) {} w = Softmax(t) y = MatMul(w, v)"


def attention(fill, batch, heads, length, hidden=None):
    """`hidden` is an input, unless it is given."""
    shapes = {"q": (length, 4), "kt": (4, length), "v": (length, 4)}
    inputs = [tensor(name, (batch, heads, *shape)) for name, shape in shapes.items()]
    weights = {"scale": 2.0, "lowest": LOWEST}
    if hidden is None:
        inputs.append(tensor("hidden", (batch, 1, 1, length), "bool"))
    else:
        weights["hidden"] = hidden
    return build(
        f"({', '.join(inputs)}) => ({tensor('y', '????')})", ATTEND.format(fill), **weights
    )


def padding(length):
    return np.arange(length).reshape(1, 1, 1, -1) >= np.array([length, 2]).reshape(2, 1, 1, 1)


@pytest.mark.parametrize("fill", FILLS)
def test_attention(fill):
    left = operators(
        equivalent(attention(fill, "N", 2, 5), "attention", 1e-5, True, hidden=padding(5))
    )
    assert "Attention" in left and "MatMul" not in left


@pytest.mark.parametrize("fill", FILLS)
def test_causal_mask(fill):
    left = operators(equivalent(attention(fill, 2, 2, 5, ~np.tri(5, dtype=bool)), "causal_mask"))
    assert "Attention" in left and not {"Where", "MatMul"} & set(left)


def test_split_attention():
    model = attention(FILLS[0], 2, 6, 700)
    left = operators(equivalent(model, "split_attention", hidden=padding(700)))
    assert left.count("Softmax") == 2


def test_a_decoder_s_attention():
    inputs = [tensor("q", (2, 4, "T", 3)), tensor("hidden", (2, 1, 1, "S"), "bool")]
    text = ""
    for each in "kv":
        inputs += [tensor(f"past_{each}", (2, 2, "P", 3)), tensor(f"new_{each}", (2, 2, "T", 3))]
        text += f"""now_{each} = Concat<axis=2>(past_{each}, new_{each})
        u{each} = Unsqueeze(now_{each}, two) e{each} = Expand(u{each}, twice)
        n{each} = Shape<start=2, end=3>(now_{each}) f{each} = Concat<axis=0>(lead, n{each}, depth)
        {each} = Reshape(e{each}, f{each}) """
    text += "kt = Transpose<perm=[0,1,3,2]>(k) " + ATTEND.format(FILLS[0])
    outputs = ", ".join(tensor(each, "????") for each in ("y", "now_k", "now_v"))
    sizes = {"two": [2], "twice": [1, 1, 2, 1, 1], "lead": [2, 4], "depth": [3]}
    model = build(f"({', '.join(inputs)}) => ({outputs})", text, scale=2.0, lowest=LOWEST, **sizes)
    step = {each: normal(2, 2, 1, 3, seed=ord(each[-1])) for each in ("new_k", "new_v")}
    step |= {"q": normal(2, 4, 1, 3), "hidden": padding(3)}
    assert "Attention" in operators(equivalent(model, "grouped_query", 1e-5, True, **step))
