"""Gives a decoder Transformers' `num_logits_to_keep` input."""

from support.models import build


def with_last_logits(model):
    tail = build(
        "(int64 num_logits_to_keep) => (float[?,?,?] logits)",
        "back = Neg(num_logits_to_keep) from = Reshape(back, single) "
        "logits = Slice(every, from, end, single)",
        single=[1],
        end=[1 << 20],
    ).graph
    model.graph.node[-1].output[0] = model.graph.node[-1].name = "every"
    model.graph.output[0].type.tensor_type.shape.dim[1].dim_param = "kept"
    for part in ("input", "node", "initializer"):
        getattr(model.graph, part).extend(getattr(tail, part))
    return model
