"""A tiny BERT layer, in the forms that different exporters write."""

import numpy as np

from support.models import build, normal

WIDTH, HEADS = 16, 2
_MASKS = {
    "added": """
        m = Cast<to=1>(mask) wide = Unsqueeze(m, middle) hidden = Sub(one, wide)
        term = Mul(hidden, lowest) masked = Add(scores, term)""",
    "filled": """
        hidden = Equal(mask, none) wide = Unsqueeze(hidden, middle) size = Shape(scores)
        full = Expand(wide, size) masked = Where(full, lowest, scores)""",
    "inverted": """
        m = Cast<to=9>(mask) wide = Unsqueeze(m, middle) term = Where(wide, lowest, nought)
        masked = Add(term, scores)""",
    "absent": "masked = Mul(scores, one)",
}
_KEYS = {
    "transposed": "kt = Transpose<perm=[0,2,3,1]>(k4)",
    "swapped": """
        kh = Transpose<perm=[0,2,1,3]>(k4) tokens = Shape<start=1, end=2>(x)
        flat = Concat<axis=0>(rest, tokens, depth) k3 = Reshape(kh, flat)
        k2 = Transpose<perm=[0,2,1]>(k3) rows = Shape<end=2>(kh)
        back = Concat<axis=0>(rows, depth, tokens) kt = Reshape(k2, back)""",
}
_ENDS = {
    "tokens": ("float[b,s,16]", "y = Identity(out)"),
    "first": ("float[b,16]", "y = Gather<axis=1>(out, none)"),
    "sum": (
        "float[b,16]",
        """real = Cast<to=1>(mask) column = Unsqueeze(real, last) kept = Mul(out, column)
        y = ReduceSum<keepdims=0>(kept, second)""",
    ),
}


def encoder(mask="added", key="transposed", end="first"):
    output, ending = _ENDS[end]
    projections = "".join(
        f"{n}0 = MatMul(x, w{n}) {n} = Add({n}0, bias) {n}4 = Reshape({n}, cut) " for n in "qkv"
    )
    body = f"""
        {projections}
        qh = Transpose<perm=[0,2,1,3]>(q4) vh = Transpose<perm=[0,2,1,3]>(v4) {_KEYS[key]}
        raw = MatMul(qh, kt) scores = Div(raw, root) {_MASKS[mask]}
        p = Softmax<axis=-1>(masked) mixed = MatMul(p, vh)
        turned = Transpose<perm=[0,2,1,3]>(mixed) joined = Reshape(turned, whole)
        o = MatMul(joined, wo) added = Add(o, x) h = LayerNormalization(added, bias, bias)
        up = MatMul(h, wup) active = Relu(up) down = MatMul(active, wdown)
        again = Add(down, h) out = LayerNormalization(again, bias, bias) {ending}"""
    weights = {f"w{n}": normal(WIDTH, WIDTH, seed=ord(n)) / 4 for n in "qkvo"}
    return build(
        f"(float[b,s,16] x, int64[b,s] mask) => ({output} y)",
        body,
        **weights,
        wup=normal(WIDTH, 32) / 4,
        wdown=normal(32, WIDTH) / 4,
        bias=normal(WIDTH),
        cut=[0, 0, HEADS, WIDTH // HEADS],
        whole=[0, 0, WIDTH],
        middle=[1, 2],
        last=[2],
        second=[1],
        rest=[-1],
        depth=[WIDTH // HEADS],
        root=3.0,
        one=1.0,
        nought=0.0,
        none=0,
        lowest=-1e9,
    )


def padded(*lengths, seed=0):
    """A batch whose rows have these many real tokens."""
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    return {"x": normal(*mask.shape, WIDTH, seed=seed), "mask": mask.astype(np.int64)}
