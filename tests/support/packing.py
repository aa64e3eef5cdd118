"""A tiny encoder from token ids, in the forms that packing must tell apart."""

import numpy as np
import onnx_ir as ir

from routetune.evaluators.backends.steps.file import Steps
from routetune.evaluators.model import normalize
from routetune.evaluators.model.specs import Profile
from routetune.evaluators.passes import sites, transform
from routetune.evaluators.passes.base import Context
from routetune.evaluators.passes.recipe import Recipe
from support.models import build, normal
from support.raw_data import WORDS
from support.steps import ENGINE, MODEL

WIDTH, HEADS, LONGEST = 64, 2, 40
_POSITIONS = {
    "columns": "positions = Range(zero, length, unit)",
    "counted": """
        is_pad = Equal(input_ids, unit) is_word = Not(is_pad) counts = Cast<to=7>(is_word)
        sums = CumSum(counts, unit) own = Mul(sums, counts) positions = Add(own, unit)""",
    "from the end": "back = Range(length, zero, minus) positions = Identity(back)",
}
_TERMS = {
    "padding": "term = Identity(padding)",
    "bias": "part = Slice(biases, zeros, lengths, pair) term = Add(padding, part)",
    "band": "part = Slice(band, zeros, lengths, pair) term = Add(padding, part)",
    "inverted": "term = Sub(lowest, padding)",
}
_ENDS = {
    "tokens": (f"batch,sequence,{WIDTH}", "= Identity(h2)"),
    "first": ("batch,3", "= MatMul(first, head)"),
    "mean": (f"batch,{WIDTH}", "= Div(total, count)"),
    "max": (f"batch,{WIDTH}", "= ReduceMax<axes=[1], keepdims=0>(h2)"),
    "unmasked": (f"batch,{WIDTH}", "= ReduceSum<keepdims=0>(h2, second)"),
    "running": (f"batch,sequence,{WIDTH}", "= CumSum(h2, unit)"),
}
_BLOCK = """
    q0# = MatMul(h@, wq) k0# = MatMul(h@, wk) v0# = MatMul(h@, wv)
    q4# = Reshape(q0#, cut) k4# = Reshape(k0#, cut) v4# = Reshape(v0#, cut)
    q# = Transpose<perm=[0,2,1,3]>(q4#) k# = Transpose<perm=[0,2,3,1]>(k4#)
    v# = Transpose<perm=[0,2,1,3]>(v4#)
    raw# = MatMul(q#, k#) scores# = Div(raw#, root) masked# = Add(scores#, term)
    p# = Softmax<axis=-1>(masked#) mixed# = MatMul(p#, v#)
    turned# = Transpose<perm=[0,2,1,3]>(mixed#) joined# = Reshape(turned#, whole)
    o# = MatMul(joined#, wo) added# = Add(o#, h@) h# = LayerNormalization(added#, gain, gain)"""


def encoder(end="mean", positions="columns", term="padding", output="y"):
    shape, ending = _ENDS[end]
    blocks = "".join(_BLOCK.replace("#", str(n + 1)).replace("@", str(n)) for n in range(2))
    body = f"""
        size = Shape(input_ids) length = Gather(size, unit) lengths = Gather(size, ones)
        {_POSITIONS[positions]}
        words = Gather(table, input_ids) places = Gather(position_table, positions)
        h0 = Add(words, places)
        real = Cast<to=1>(attention_mask) wide = Unsqueeze(real, middle) hidden = Sub(one, wide)
        padding = Mul(hidden, lowest) {_TERMS[term]} {blocks}
        first = Gather<axis=1>(h2, zero)
        column = Unsqueeze(real, last) kept = Mul(h2, column)
        total = ReduceSum<keepdims=0>(kept, second) counted = ReduceSum<keepdims=0>(column, second)
        count = Max(counted, one) {output} {ending}"""
    apart = np.arange(LONGEST) - np.arange(LONGEST)[:, None]
    return build(
        "(int64[batch,sequence] input_ids, int64[batch,sequence] attention_mask)"
        f" => (float[{shape}] {output})",
        body,
        **{f"w{n}": normal(WIDTH, WIDTH, seed=ord(n)) / 8 for n in "qkvo"},
        table=normal(len(WORDS), WIDTH),
        position_table=normal(LONGEST + 2, WIDTH),
        biases=normal(1, HEADS, 2 * LONGEST)[..., apart],
        band=np.where(abs(apart) <= 2, 0, -1e4)[None, None],
        head=normal(WIDTH, 3),
        gain=normal(WIDTH),
        cut=[0, 0, HEADS, WIDTH // HEADS],
        whole=[0, 0, WIDTH],
        middle=[1, 2],
        pair=[2, 3],
        zeros=[0, 0],
        ones=[1, 1],
        last=[2],
        second=[1],
        zero=0,
        unit=1,
        minus=-1,
        root=6.0,
        one=1.0,
        lowest=-1e4,
    )


def built(bench, model, *rewrites, precision="fp16"):
    """Build it as the bench's engine, for up to 8 rows."""
    names = [value.name for value in model.graph.input]
    profile = Profile(*(dict.fromkeys(names, shape) for shape in ((1, 1), (4, 9), (8, LONGEST))))
    context = Context(profile, recipe=Recipe((), precision, "fp16"))
    source = ir.from_proto(type(model).FromString(model.SerializeToString()))
    marked = sites.apply(source, [*rewrites, "packed_tokens"], context)
    marked = normalize.upgrade_opset(marked, 19)
    transform.convert(marked, context)
    ir.save(marked, MODEL)
    bench.backend.build(MODEL, {"kernels": "on"}, [profile], ENGINE)
    return Steps.decoded(ENGINE.read_bytes())


def batch(*rows, seed=0):
    """Each row is its number of tokens, or its mask as text. Any id may be the padding's."""
    masks = ["1" * row if isinstance(row, int) else row for row in rows]
    longest = max(map(len, masks))
    mask = np.array([list(each.ljust(longest, "0")) for each in masks]).astype(np.int64)
    ids = np.random.default_rng(seed).integers(len(WORDS), size=mask.shape)
    return {"input_ids": ids, "attention_mask": mask}
