"""A small decoder that honours its mask, and an executor whose device is the host."""

import copy
from types import SimpleNamespace

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from routetune.configs.settings import make_settings
from routetune.evaluators.backends.host_memory import HostMemory
from routetune.evaluators.backends.ort.backend import create
from routetune.evaluators.generation.opening import for_decoder
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.files import save
from routetune.evaluators.model.reference import Reference
from routetune.evaluators.model.steps import DECODE, PREFILL, Steps
from routetune.evaluators.passes.transform import transform
from routetune.evaluators.tasks.inspection import inspect
from support.cases import renamed
from support.models import build, normal
from support.models import save as save_model

VOCABULARY, POSITIONS = 96, 80
PROMPTS = [[5, 6, 7], [9], [3] * 6, list(range(20, 50)), [8, 1]]
CPU = create("onnxruntime", "cpu", ())
_LAYER = """
    q# = MatMul(x#, wq#) qs# = Reshape(q#, grouped) qh# = Transpose<perm=[0,2,3,1,4]>(qs#)
    k# = MatMul(x#, wk#) ks# = Reshape(k#, heads) kh# = Transpose<perm=[0,2,1,3]>(ks#)
    v# = MatMul(x#, wv#) vs# = Reshape(v#, heads) vh# = Transpose<perm=[0,2,1,3]>(vs#)
    keys# = Concat<axis=2>(past_keys#, kh#) values# = Concat<axis=2>(past_values#, vh#)
    kg# = Unsqueeze(keys#, two) vg# = Unsqueeze(values#, two) kt# = Transpose<perm=[0,1,2,4,3]>(kg#)
    s# = MatMul(qh#, kt#) z# = Where(seen, s#, low) a# = Softmax(z#) m# = MatMul(a#, vg#)
    mt# = Transpose<perm=[0,3,1,2,4]>(m#) mr# = Reshape(mt#, flat) o# = MatMul(mr#, wo#)
    x@ = Add(x#, o#)"""

_REPEATING_LAYER = """
    q# = MatMul(x#, wq#) qs# = Reshape(q#, all_heads) qh# = Transpose<perm=[0,2,1,3]>(qs#)
    k# = MatMul(x#, wk#) ks# = Reshape(k#, heads) kh# = Transpose<perm=[0,2,1,3]>(ks#)
    v# = MatMul(x#, wv#) vs# = Reshape(v#, heads) vh# = Transpose<perm=[0,2,1,3]>(vs#)
    keys# = Concat<axis=2>(past_keys#, kh#) values# = Concat<axis=2>(past_values#, vh#)
    kg# = Unsqueeze(keys#, two) ke# = Expand(kg#, repeats) kr# = Reshape(ke#, repeated)
    vg# = Unsqueeze(values#, two) ve# = Expand(vg#, repeats) vr# = Reshape(ve#, repeated)
    kt# = Transpose<perm=[0,1,3,2]>(kr#) s# = MatMul(qh#, kt#)
    b# = Where(seen, nought, low) bias# = Squeeze(b#, one) z# = Add(s#, bias#)
    a# = Softmax(z#) m# = MatMul(a#, vr#)
    mt# = Transpose<perm=[0,2,1,3]>(m#) mr# = Reshape(mt#, flat) o# = MatMul(mr#, wo#)
    x@ = Add(x#, o#)"""


def grouped_query(layers=2, layer=_LAYER, shared=2, **constants):
    """Four query heads share two cached ones. The mask is made from shapes, as exporters do."""
    cache = f"float[batch_size,{shared},past_sequence_length,16]"
    present = f"float[batch_size,{shared},total,16]"
    parts = [(part, n) for n in range(layers) for part in ("key", "value")]
    sizes = {"q": 64, "k": 16 * shared, "v": 16 * shared, "o": 64}
    model = build(
        "(int64[batch_size,sequence_length] input_ids, int64[batch_size,total] attention_mask, "
        "int64[batch_size,sequence_length] position_ids, "
        + ", ".join(f"{cache} past_{part}s{n}" for part, n in parts)
        + f") => (float[batch_size,sequence_length,{VOCABULARY}] logits, "
        + ", ".join(f"{present} {part}s{n}" for part, n in parts)
        + ")",
        """t = Gather(words, input_ids) p = Gather(places, position_ids) x0 = Add(t, p)
        mask_shape = Shape(attention_mask) total = Gather(mask_shape, unit)
        past_shape = Shape(past_keys0) before = Gather(past_shape, pair)
        across = Range(zero, total, unit) own = Range(before, total, unit)
        down = Unsqueeze(own, one)
        causal = LessOrEqual(across, down) real = Cast<to=9>(attention_mask)
        wide = Unsqueeze(real, middle) seen = And(causal, wide)"""
        + "".join(layer.replace("#", str(n)).replace("@", str(n + 1)) for n in range(layers))
        + f" logits = MatMul(x{layers}, head)",
        words=normal(VOCABULARY, 64) / 2,
        places=normal(POSITIONS, 64) / 2,
        head=normal(64, VOCABULARY) / 3,
        **{
            f"w{name}{n}": normal(64, size, seed=4 * n + seed) / 9
            for n in range(layers)
            for seed, (name, size) in enumerate(sizes.items())
        },
        grouped=[0, 0, 2, 2, 16],
        heads=[0, 0, shared, 16],
        flat=[0, 0, 64],
        middle=[1, 2, 3],
        one=[1],
        two=[2],
        zero=0,
        unit=1,
        pair=2,
        low=-1e4,
        **constants,
    )
    names = {f"past_{part}s{n}": f"past_key_values.{n}.{part}" for part, n in parts}
    return renamed(model, **names, **{f"{part}s{n}": f"present.{n}.{part}" for part, n in parts})


def repeated_heads(shared=2):
    """Attention as Transformers writes it. With four cached heads, none is repeated."""
    layer = _REPEATING_LAYER
    if shared == 4:
        layer = layer.replace("(kr#)", "(keys#)").replace("a#, vr#", "a#, values#")
    shapes = {"all_heads": [0, 0, 4, 16], "repeated": [0, 4, -1, 16]}
    return grouped_query(2, layer, shared, repeats=[1, 1, 4 // shared, 1, 1], nought=0.0, **shapes)


def masked_by_position():
    """A token sees the slots up to its position."""
    model = grouped_query()
    (down,) = (node for node in model.graph.node if node.name == "down")
    down.input[:] = ["position_ids", "around"]
    model.graph.initializer.append(numpy_helper.from_array(np.array([1, 2, 4]), "around"))
    return model


def merged():
    """As Optimum merges them: one If over two graphs that share their weights."""
    model = grouped_query()
    graph, branches = model.graph, {}
    for side in ("then", "else"):
        nodes = [copy.deepcopy(node) for node in graph.node]
        own = {name: f"{side}/{name}" for node in nodes for name in node.output}
        for node in nodes:
            if side == "else" and node.op_type == "Concat":
                node.CopyFrom(helper.make_node("Identity", node.input[1:], node.output, node.name))
            node.name = f"{side}/{node.name}"
            node.input[:] = [own.get(name, name) for name in node.input]
            node.output[:] = map(own.get, node.output)
        outputs = [helper.make_tensor_value_info(own[each.name], 1, None) for each in graph.output]
        branches[f"{side}_branch"] = helper.make_graph(nodes, side, [], outputs)
    del graph.node[:]
    names = [each.name for each in graph.output]
    graph.node.append(helper.make_node("If", ["use_cache_branch"], names, "if", **branches))
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
    graph.output[0].type.tensor_type.ClearField("shape")
    return model


def fused():
    """As onnxruntime-genai writes them, with ONNX Runtime's own operators and no position_ids."""
    cache = "float[batch_size,2,past_sequence_length,16]"
    present = "float[batch_size,2,total,16]"
    angles = np.arange(POSITIONS)[:, None] * 0.6 ** np.arange(8)
    model = build(
        "(int64[batch_size,sequence_length] input_ids, int64[batch_size,total] attention_mask, "
        f"{cache} past_key, {cache} past_value) => (float[batch_size,sequence_length,{VOCABULARY}] "
        f"logits, {present} present_key, {present} present_value)",
        """x = Gather(words, input_ids) n = SimplifiedLayerNormalization<epsilon=1e-5>(x, gain)
        counts = ReduceSum<keepdims=0>(attention_mask, one) ends = Sub(counts, one)
        last = Cast<to=6>(ends) shape = Shape(attention_mask) width = Gather(shape, unit)
        length = Cast<to=6>(width) qkv = MatMul(n, w)
        a, present_key, present_value = custom.GroupQueryAttention
            <num_heads=4, kv_num_heads=2, do_rotary=1>
            (qkv, "", "", past_key, past_value, last, length, cos, sin)
        r = custom.SkipSimplifiedLayerNormalization<epsilon=1e-5>(x, a, gain)
        logits = MatMul(r, head)""",
        words=normal(VOCABULARY, 64),
        gain=1 + normal(64) / 9,
        w=normal(64, 128) / 8,
        head=normal(64, VOCABULARY) / 3,
        cos=np.cos(angles),
        sin=np.sin(angles),
        one=[1],
        unit=1,
    )
    for each in (*model.opset_import, *model.graph.node):
        each.domain = each.domain.replace("custom", "com.microsoft")
    return model


def uncached_logits(reference, tokens):
    """The last position's logits, from the whole sequence and an empty cache."""
    inputs = {
        "use_cache_branch": np.array([False]),
        "input_ids": np.array([tokens]),
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        "position_ids": np.arange(len(tokens))[None],
    }
    for each in reference._session.get_inputs():
        if each.name.startswith("past"):
            inputs[each.name] = np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)
    taken = {each.name for each in reference._session.get_inputs()}
    return reference.run({name: inputs[name] for name in inputs.keys() & taken})["logits"][0, -1]


def greedy(reference, prompt, count):
    """The reference's own answer, with none of the loop's code."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(uncached_logits(reference, tokens).argmax()))
    return tokens[len(prompt) :]


def rewritten(subject, recipe):
    """A route's model. The subject has the model's `path` and its `info`."""
    return transform(subject.path, recipe, subject)


def built(backend, subject, recipe):
    """A route's engine, open."""
    model, engine = (subject.path.with_suffix(each) for each in (".route", ".engine"))
    save(rewritten(subject, recipe), model)
    backend.build(model, recipe.build_options, subject.info.profiles, engine)
    return backend.open(engine, {}, engine.with_suffix(".kernels"))


def inspected(model, folder, **options):
    """A subject for `rewritten` and `built`."""
    path = save_model(model, folder / "m.onnx")
    options = {"model": path, "prompt_tokens": 6, "new_tokens": 6} | options
    return SimpleNamespace(path=path, info=inspect(make_settings(None, options)), calibration=list)


def with_window(model):
    place = next(n for n, node in enumerate(model.graph.node) if node.name == "seen")
    model.graph.node[place].input[0] = "both"
    model.graph.initializer.append(numpy_helper.from_array(np.array(40), "window"))
    for step in (
        ("And", ["causal", "near"], ["both"]),
        ("Less", ["distance", "window"], ["near"]),
        ("Sub", ["down", "across"], ["distance"]),
    ):
        model.graph.node.insert(place, helper.make_node(*step))
    return model


def assert_is_the_model(runner, subject, tolerance):
    steps, reference = Steps.of(subject.info), Reference(subject.path)
    cache = None
    for ids, profile in (([4, 5, 6], PREFILL), ([7], DECODE), ([8], DECODE)):
        inputs = steps.inputs(np.array([ids] * steps.min_rows), cache)
        outputs, expected = runner.infer_as_timed(inputs, profile), reference.run(inputs)
        for name, value in expected.items():
            np.testing.assert_allclose(outputs[name], value, atol=tolerance, strict=True)
        cache = steps.next_cache(outputs)
    requests = [Request(list(each), len(each) + 45 - 9 * n) for n, each in enumerate(PROMPTS)]
    loop = for_decoder(runner, Steps.of(subject.info))
    loop.finish(requests)
    loop.close()
    for prompt, request in zip(PROMPTS, requests, strict=True):
        for place in range(len(prompt), request.length):
            logits = uncached_logits(reference, request.tokens[:place])
            assert logits.max() - logits[request.tokens[place]] <= tolerance


class HostExecutor(HostMemory):
    """Runs a reference on raw addresses. It refuses any access outside a live allocation."""

    def __init__(self, reference):
        super().__init__()
        self.memory, self.reference = self, reference
        self.bound, self.reads = [], []

    def view(self, tensor):
        start, end = tensor.address, tensor.address + tensor.size_bytes
        assert start % tensor.dtype.alignment == 0
        assert any(a <= start and end <= a + len(b) for a, b in self.blocks.items())
        return super().view(tensor)

    def free(self, address):
        self.blocks.pop(address)[...] = 0xFF

    def read(self, tensor):
        self.reads.append(tensor.shape)
        return super().read(tensor)

    def bind(self, tensors, values, profile, then=None):
        names = [each.name for each in self.reference._session.get_inputs()]
        self.bound.append((profile, tensors["attention_mask"].shape))

        def call():
            outputs = self.reference.run({name: self.view(tensors[name]) for name in names})
            for name, value in outputs.items():
                assert value.shape == tensors[name].shape
                self.view(tensors[name])[...] = value

        if then is None:
            return call
        call()
        return lambda: (call(), then())

    def close(self):
        assert not self.blocks
