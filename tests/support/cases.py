"""Small models that each stand for a kind of fault that people meet."""

import numpy as np
import onnx

from support.models import build, normal


def renamed(model, **names):
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for node in model.graph.node:
        for side in (node.input, node.output):
            side[:] = [names.get(name, name) for name in side]
    return model


def huge_mask_constant():
    return build(
        "(float[2,16] s, int64[2,16] mask) => (float[2,16] y)",
        "m = Cast<to=1>(mask) i = Sub(one, m) b = Mul(i, low) z = Add(s, b) y = Softmax(z)",
        one=1.0,
        low=-1e12,
    )


def if_branches():
    return build(
        "(float[1,1,4,4] x, bool c) => (float[1,1,8,8] y)",
        """a = Relu(x) y = If(c) <
            then_branch = yes () => (float[1,1,8,8] t) { t = Resize(a, "", scales) },
            else_branch = no () => (float[1,1,8,8] e) { e = Tile(a, repeats) }>""",
        scales=[1.0, 1.0, 2.0, 2.0],
        repeats=[1, 1, 2, 2],
    )


def loop_body():
    return build(
        "(float[2,8] x) => (float[2,8] y)",
        """y = Loop(trips, go, x) <body = step (int64 i, bool on, float[2,8] sum)
            => (bool still, float[2,8] next) {
                still = Identity(on) f = Cast<to=1>(i) a = Add(sum, x) next = Add(a, f) }>""",
        trips=3,
        go=True,
    )


def asymmetric_qdq():
    return build(
        "(float[1,3,8,8] x) => (float[1,4,8,8] y)",
        "q = QuantizeLinear(x, scale, zero) d = DequantizeLinear(q, scale, zero) y = Conv(d, w)",
        scale=0.05,
        zero=np.int8(-10),
        w=normal(4, 3, 1, 1),
    )


def tiny_probabilities():
    return build("(float[1,50000] x) => (float[1,50000] y)", "y = Softmax(x)")


def discrete_outputs():
    return build(
        "(float[1,6] x, int64[1] id) => (float[1,2] val, int64[1,2] idx, bool[1,6] flag, "
        "int64[1] next_id)",
        "r = Relu(x) val, idx = TopK(r, k) flag = Greater(r, half) next_id = Add(id, one)",
        k=[2],
        half=0.5,
        one=[1],
    )


def nms(threshold=0.25):
    return build(
        "(float[1,4,4] boxes, float[1,1,4] scores) => (int64[n,3] kept)",
        "kept = NonMaxSuppression(boxes, scores, most, overlap, least)",
        most=[10],
        overlap=[0.5],
        least=[threshold],
    )


def embedding_ids():
    return build(
        "(int64[8,64] a, int64[8,64] b) => (float[8,64,4] y)",
        "i = Cast<to=6>(a) p = Gather(words, i) q = Gather(kinds, b) y = Add(p, q)",
        words=normal(100, 4),
        kinds=normal(2, 4),
    )


def masked_mean():
    return build(
        "(float[2,16] x, int64[2,16] k) => (float[2,1] y)",
        "m = Cast<to=1>(k) p = Mul(x, m) s = ReduceSum(p, a) n = ReduceSum(m, a) y = Div(s, n)",
        a=[1],
    )


def dynamic_image():
    form = "(float[batch,3,height,width] image) => (float[batch,4,?,?] y)"
    return build(form, "y = Conv(image, w)", w=normal(4, 3, 3, 3))


def shape_tensor():
    form = "(float[1,64,8] x, int64[1] end) => (float[1,n,8] y)"
    return build(form, "y = Slice(x, start, end, axis)", start=[0], axis=[1])


def kv_cache():
    model = build(
        "(int64[batch,seq] input_ids, float[batch,past_len,16] past, int64[batch,total] mask) "
        "=> (float[batch,seq,16] y, float[batch,total,16] present)",
        """q = Gather(table, input_ids) present = Concat<axis=1>(past, q)
        k = Transpose<perm=[0,2,1]>(present) s = MatMul(q, k) m = Unsqueeze(mask, axis)
        keep = Cast<to=9>(m) z = Where(keep, s, low) p = Softmax(z) y = MatMul(p, present)""",
        table=normal(100, 16) / 2,
        axis=[1],
        low=-1e4,
    )
    for value in (model.graph.input[2], model.graph.output[1]):
        value.type.tensor_type.shape.dim[1].dim_param = "past_len + seq"
    return model


def odd_names():
    model = build(
        "(float[batch,4] a, float[batch,4] file) => (float[batch,4] y, float[batch,4] _head_out_0)",
        "y = Add(a, file) _head_out_0 = Mul(a, file)",
    )
    return renamed(model, a="input:0", y="/head/out:0")


def custom_op():
    return build("(float[1,8] x) => (float[1,8] y)", "y = custom.ScaleBy2(x)")


def local_function():
    model = build("(float[2,8] x) => (float[2,8] y)", "y = custom.Twice(x)")
    header = '<domain: "custom", opset_import: ["": 17]>'
    model.functions.append(
        onnx.parser.parse_function(header + "Twice (a) => (b) { b = Add(a, a) }")
    )
    return model


def decoder(vocabulary=96, width=64):
    """One causal attention layer, with Optimum's names and its wrong name for the mask's length."""
    cache = f"float[batch_size,1,past_sequence_length,{width}]"
    model = build(
        "(int64[batch_size,sequence_length] input_ids, int64[batch_size,total] attention_mask, "
        f"int64[batch_size,sequence_length] position_ids, {cache} past) => "
        f"(float[batch_size,sequence_length,{vocabulary}] logits, "
        f"float[batch_size,1,n,{width}] now)",
        """t = Gather(words, input_ids) p = Gather(places, position_ids) x = Add(t, p)
        k = MatMul(x, w) h = Unsqueeze(k, one) now = Concat<axis=2>(past, h)
        flat = Squeeze(now, one) keys = Transpose<perm=[0,2,1]>(flat) s = MatMul(x, keys)
        counts = CumSum(attention_mask, axis) across = Unsqueeze(counts, one)
        own = Add(position_ids, one) down = Unsqueeze(own, two) ahead = Greater(across, down)
        z = Where(ahead, low, s) a = Softmax(z) mixed = MatMul(a, flat) r = Add(x, mixed)
        logits = MatMul(r, head)""",
        words=normal(vocabulary, width) / 3,
        places=normal(40, width) / 3,
        w=normal(width, width) / 8,
        head=normal(width, vocabulary) / 4,
        one=[1],
        two=[2],
        axis=1,
        low=-1e4,
    )
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "past_sequence_length + 1"
    return renamed(model, past="past_key_values.0.key", now="present.0.key")


def cpu_layout():
    """Convolutions wide enough for ONNX Runtime to block their channels."""
    return build(
        "(float[1,3,8,8] x) => (float[1,16,8,8] y)",
        "a = Conv<pads=[1,1,1,1]>(x, w) b = Relu(a) y = Conv<pads=[1,1,1,1]>(b, v)",
        w=normal(16, 3, 3, 3) / 5,
        v=normal(16, 16, 3, 3) / 12,
    )


def optional_input(gain=0.5):
    """`gain` scales a layer, so every fold would like to take it for a constant."""
    return build(
        "(float gain, float[4,32] x) => (float[4,8] y)",
        "a = MatMul(x, w) g = Mul(a, gain) b = Relu(g) y = MatMul(b, v)",
        w=normal(32, 32) / 6,
        v=normal(32, 8) / 6,
        gain=gain,
    )


def stale_shapes():
    """Exported at batch 1, and made dynamic by editing its input alone."""
    model = build(
        "(float[1,4,8] x) => (float[1,32] y)",
        """a = Relu(x) s = Shape(a) n = Gather(s, zero) to = Concat<axis=0>(n, rest)
        y = Reshape(a, to)""",
        zero=[0],
        rest=[-1],
    )
    model = onnx.shape_inference.infer_shapes(model)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "N"
    return model


def branches_share_a_value():
    return build(
        "(float[4,8] x, bool c) => (float[4,8] y)",
        """a = MatMul(x, w) y = If(c) <
            then_branch = yes () => (float[4,8] t) { t = MatMul(a, w) },
            else_branch = no () => (float[4,8] e) { e = Add(a, x) }>""",
        w=normal(8, 8) / 3,
    )
