"""Small decoders with whole blocks, in the forms that Transformers' exports have."""

from dataclasses import dataclass

import numpy as np

from routetune.evaluators.backends.paged import building
from routetune.evaluators.kernels.paged import schedule
from support.cases import renamed
from support.models import build, normal

_MASK = """
    mask_shape = Shape(attention_mask) total = Gather(mask_shape, unit)
    past_shape = Shape(past_key0) before = Gather(past_shape, pair)
    across = Range(zero, total, unit) own = Range(before, total, unit) down = Unsqueeze(own, one)
    distance = Sub(down, across) causal = GreaterOrEqual(distance, zero)
    near = Less(distance, window) both = And(causal, near)
    real = Cast<to=9>(attention_mask) wide = Unsqueeze(real, middle) seen = And(both, wide)
    mask = Where(seen, nought, low)"""
_ANGLES = """
    x0 = Gather(words, input_ids) at = Unsqueeze(position_ids, around) fl = Cast<to=1>(at)
    half = Mul(fl, rates) turn = Concat<axis=-1>(half, half) cos = Cos(turn) sin = Sin(turn)"""
_PLACES = "t = Gather(words, input_ids) p = Gather(places, position_ids) x0 = Add(t, p)"
_RMS = """ {y}p = Pow({x}, two) {y}m = ReduceMean<axes=[-1]>({y}p) {y}e = Add({y}m, epsilon)
    {y}s = Sqrt({y}e) {y}r = Reciprocal({y}s) {y}n = Mul({x}, {y}r) {y} = Mul({y}g, {y}n)"""
_ROTATE = """ {y}a = Slice({x}, start, midst, last) {y}b = Slice({x}, midst, end, last)
    {y}n = Neg({y}b) {y}t = Concat<axis=-1>({y}n, {y}a) {y}c = Mul({x}, cos) {y}s = Mul({y}t, sin)
    {y} = Add({y}c, {y}s)"""
_REPEAT = " {y}u = Unsqueeze({x}, third) {y}e = Expand({y}u, repeats) {y} = Reshape({y}e, repeated)"


def few_sizes(setattr):
    """For the CPU that plays a GPU: few sizes of step, and few warps."""
    setattr(building, "ROWS", (1, 4))
    setattr(building, "TOKENS", (16, 40))
    setattr(schedule, "_RESIDENT", 512)


@dataclass
class Stack:
    """By default a Llama. `is_gpt2` has positions, LayerNorm, ReLU, biases and a joint QKV."""

    layers: int = 2
    width: int = 64
    hidden: int = 128
    heads: int = 6
    shared: int = 2
    depth: int = 32
    vocabulary: int = 93
    window: int = 1 << 30
    norms_heads: bool = False
    is_gpt2: bool = False

    def model(
        self, matrix=lambda rows, columns, seed: normal(rows, columns, seed=seed) / rows**0.5
    ):
        self._matrix, self._lines, self._weights = matrix, [], {}
        self._lines += [_MASK, _PLACES if self.is_gpt2 else _ANGLES]
        for n in range(self.layers):
            self._attention(n)
            self._feed_forward(n)
        self._product("logits", self._norm("final", f"x{self.layers}"), self.width, self.vocabulary)
        pasts = [f"{part}{n}" for n in range(self.layers) for part in ("key", "value")]
        tokens, cache = "batch,sequence", f"float[batch,{self.shared},{{}},{self.depth}]"
        model = build(
            f"(int64[{tokens}] input_ids, int64[batch,all] attention_mask, "
            f"int64[{tokens}] position_ids, "
            + ", ".join(f"{cache.format('past_sequence')} past_{each}" for each in pasts)
            + f") => (float[{tokens},{self.vocabulary}] logits, "
            + ", ".join(f"{cache.format('all')} {each}" for each in pasts)
            + ")",
            " ".join(self._lines),
            **self._weights,
            **{name: value for name, value in self._constants().items() if self._is_read(name)},
        )
        return renamed(model, **{each: f"present_{each}" for each in pasts})

    def _is_read(self, name):
        return any(f"{name}{end}" in line for line in self._lines for end in ",)")

    def _constants(self):
        heads, shared, depth = self.heads, self.shared, self.depth
        return {
            "words": self._matrix(self.width, self.vocabulary, 0).T,
            "places": normal(80, self.width) / 8,
            "rates": 1e4 ** (-np.arange(0, depth, 2) / depth),
            "zero": 0,
            "unit": 1,
            "pair": 2,
            "window": self.window,
            "nought": 0.0,
            "low": -1e30,
            "two": 2.0,
            "epsilon": 1e-6,
            "scale": 2 * depth**-0.5,
            "one": [1],
            "third": [2],
            "middle": [1, 2],
            "around": [1, 3],
            "last": [3],
            "start": [0],
            "midst": [depth // 2],
            "end": [depth],
            "flat": [0, 0, heads * depth],
            "q_heads": [0, 0, heads, depth],
            "thirds": [heads * depth] * 3,
            **dict.fromkeys(("k_heads", "v_heads"), (0, 0, shared, depth)),
            "repeats": [1, 1, heads // shared, 1, 1],
            "repeated": [0, heads, -1, depth],
        }

    def _attention(self, n):
        x, lines = self._norm(f"first{n}", f"x{n}"), self._lines
        if self.is_gpt2:
            self._product(f"qkv{n}", x, self.width, 3 * self.heads * self.depth)
            lines.append(f"q{n}, k{n}, v{n} = Split<axis=2>(qkv{n}, thirds)")
        made = {}
        for part, count in (("q", self.heads), ("k", self.shared), ("v", self.shared)):
            if not self.is_gpt2:
                self._product(f"{part}{n}", x, self.width, count * self.depth)
            y = f"{part}{n}_cut"
            lines.append(f"{y} = Reshape({part}{n}, {part}_heads)")
            y = self._norm(f"{y}_normed", y, self.depth) if self.norms_heads and part != "v" else y
            lines.append(f"{y}_moved = Transpose<perm=[0,2,1,3]>({y})")
            y = f"{y}_moved"
            made[part] = y if self.is_gpt2 or part == "v" else self._add(_ROTATE, f"{y}_turned", y)
        for part, name in (("k", f"key{n}"), ("v", f"value{n}")):
            lines.append(f"{name} = Concat<axis=2>(past_{name}, {made[part]})")
            made[part] = (
                self._add(_REPEAT, f"{name}_all", name) if self.heads > self.shared else name
            )
        lines.append(
            f"""kt# = Transpose<perm=[0,1,3,2]>({made["k"]}) s# = MatMul({made["q"]}, kt#)
            z# = Mul(s#, scale) b# = Add(z#, mask) a# = Softmax(b#) m# = MatMul(a#, {made["v"]})
            mt# = Transpose<perm=[0,2,1,3]>(m#) mr# = Reshape(mt#, flat)""".replace("#", str(n))
        )
        self._product(f"o{n}", f"mr{n}", self.heads * self.depth, self.width)
        lines.append(f"y{n} = Add(x{n}, o{n})")

    def _feed_forward(self, n):
        x, lines = self._norm(f"second{n}", f"y{n}"), self._lines
        self._product(f"up{n}", x, self.width, self.hidden)
        if self.is_gpt2:
            lines.append(f"h{n} = Relu(up{n})")
        else:
            self._product(f"gate{n}", x, self.width, self.hidden)
            lines.append(f"sg{n} = Sigmoid(gate{n}) si{n} = Mul(gate{n}, sg{n})")
            lines.append(f"h{n} = Mul(si{n}, up{n})")
        self._product(f"back{n}", f"h{n}", self.hidden, self.width)
        lines.append(f"x{n + 1} = Add(back{n}, y{n})")

    def _norm(self, y, x, width=None):
        self._weights[f"{y}g"] = 1 + self._vector(width or self.width)
        if not self.is_gpt2:
            return self._add(_RMS, y, x)
        self._weights[f"{y}b"] = self._vector(self.width)
        return self._add("{y} = LayerNormalization({x}, {y}g, {y}b)", y, x)

    def _product(self, y, x, inputs, outputs):
        self._weights[f"{y}_w"] = self._matrix(inputs, outputs, len(self._weights))
        if not self.is_gpt2:
            return self._add("{y} = MatMul({x}, {y}_w)", y, x)
        self._weights[f"{y}_b"] = self._vector(outputs)
        return self._add("{y}_p = MatMul({x}, {y}_w) {y} = Add({y}_p, {y}_b)", y, x)

    def _vector(self, size):
        return normal(size, seed=len(self._weights)) / 5

    def _add(self, template, y, x):
        self._lines.append(template.format(x=x, y=y))
        return y
