"""Plain descriptions of a model and its workload. They load no runtime."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, TypeVar

from routetune.configs.values import Shapes
from routetune.evaluators.model.generation_settings import Rules

# Protobuf cannot write more than 2 GiB. This leaves room for the graph.
LARGEST_SINGLE_FILE_BYTES = 2_000_000_000
# What a model that is too old for its back end is brought to.
UPGRADED_OPSET = 13
WEIGHTS_PREFIX = "routetune-weights-"
BOUNDS = ("min", "opt", "max")
T = TypeVar("T")


def show_shape(dims: Sequence[object] | None) -> str:
    """Write a shape as messages show it: `1x3x224x224`, or `batch x 8`."""
    if dims is None:
        return "any shape"
    times = " x " if any(isinstance(dim, str) for dim in dims) else "x"
    return times.join("?" if dim is None else str(dim) for dim in dims) or "scalar"


@dataclass(frozen=True)
class Default:
    """The value that an optional input has in a call that leaves it out."""

    shape: tuple[int, ...]
    data: str = field(repr=False)
    """Its bytes, compressed and in base64: JSON has no infinity, and a state may be large."""


@dataclass(frozen=True)
class TensorSpec:
    """One input or output, as the model declares it."""

    name: str
    dtype: str
    """As NumPy names it."""
    dims: tuple[int | str | None, ...] | None
    """An open dimension is its symbol, or None. An unknown rank is None."""
    decides_shape: bool = False
    """Whether it is an input whose values set a dimension."""
    default: Default | None = None
    """Set for an optional input. `model.defaults` turns it into an array."""
    table_rows: int | None = field(default=None, compare=False)
    """For ids: the rows of the smallest table that all of them are looked up in."""

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether a tensor of this shape has the declared rank and fixed sizes."""
        if self.dims is None:
            return True
        return len(shape) == len(self.dims) and all(
            size == dim for size, dim in zip(shape, self.dims, strict=True) if isinstance(dim, int)
        )

    @property
    def is_static(self) -> bool:
        """Whether every dimension is fixed."""
        return self.dims is not None and all(isinstance(dim, int) for dim in self.dims)


def with_wildcards(by_pattern: Mapping[str, T], names: Sequence[str]) -> dict[str, T]:
    """Expand each key with a `*` to all the names that it matches, as trtexec does."""
    expanded: dict[str, T] = {}
    for written, value in by_pattern.items():
        pattern = re.escape(written).replace(r"\*", ".*", 1)
        matched = [] if written in names else [n for n in names if re.fullmatch(pattern, n)]
        expanded |= {name: by_pattern.get(name, value) for name in matched or [written]}
    return expanded


def describe(specs: Sequence[TensorSpec]) -> str:
    """List tensors for a message, each with its type and shape."""
    return ", ".join(f"'{spec.name}' ({spec.dtype}, {show_shape(spec.dims)})" for spec in specs)


@dataclass(frozen=True)
class Profile:
    """A range of input shapes that an engine must take. `opt` is the one timed."""

    min: Shapes
    opt: Shapes
    max: Shapes
    values: Mapping[str, Sequence[Sequence[int | float]]] = field(default_factory=dict)
    """For each input that decides a shape: its elements at min, opt and max."""
    name: str = ""
    weight: float = 1.0
    bounded: bool = True
    """Whether --max-latency applies to it."""

    @property
    def is_one_point(self) -> bool:
        """Whether it allows just one shape for each input."""
        return self.min == self.max

    @property
    def batched(self) -> list[str]:
        """The inputs whose first dimension has a range."""
        return [name for name in self.opt if self.min[name][:1] != self.max[name][:1]]

    @property
    def batches(self) -> range:
        """The batch sizes allowed, where those inputs share one range."""
        bounds = {(self.min[n][0], self.opt[n][0], self.max[n][0]) for n in self.batched}
        if len(bounds) != 1:
            return range(0)
        low, timed, high = bounds.pop()
        return range(max(low, 1), high + 1) if timed else range(0)

    def holds(self, name: str, shape: Sequence[int], elements: Sequence[float] = ()) -> bool:
        """Whether one input lies in the range. `elements` count if it decides a shape."""
        low, _, high = self.values.get(name, ((), (), ()))
        shape_fits = _between(self.min[name], shape, self.max[name])
        return shape_fits and (name not in self.values or _between(low, elements, high))

    def takes(self, inputs: Mapping[str, Any]) -> bool:
        """Whether all these arrays, by input name, lie in the range."""
        return all(
            self.holds(name, value.shape, value.ravel().tolist() if name in self.values else ())
            for name, value in inputs.items()
        )


def _between(low: Sequence[float], middle: Sequence[float], high: Sequence[float]) -> bool:
    same_rank = len(low) == len(middle) == len(high)
    return same_rank and all(a <= b <= c for a, b, c in zip(low, middle, high, strict=True))


_TIME_MARK = "\N{OBJECT REPLACEMENT CHARACTER}"


@dataclass(frozen=True)
class ChatFormat:
    """An instruct model's chat template, and what it puts around one message from a user."""

    before: str
    after: str
    strips: bool = False
    """Whether it removes the white space at the message's ends."""
    template: str = field(default="", repr=False)
    """In Jinja. Bundles from before `chat` have none."""
    tokens: Mapping[str, str] = field(default_factory=dict)
    """The special tokens that the template may name, such as `bos_token`."""

    @property
    def own_text(self) -> str:
        """All that the template writes itself."""
        return self.before + self.after + self.template

    @staticmethod
    def time_as(form: str) -> str:
        """What stands for the time of each request, in this form of `strftime`'s."""
        return f"{_TIME_MARK}{form}{_TIME_MARK}"

    def prompt(self, message: str, now: datetime | None = None) -> str:
        """The text to answer. It has its special tokens already."""
        time = now or datetime.now()
        before, after = (
            "".join(time.strftime(p) if n % 2 else p for n, p in enumerate(each.split(_TIME_MARK)))
            for each in (self.before, self.after)
        )
        return before + (message.strip() if self.strips else message) + after


@dataclass(frozen=True)
class Decoder:
    """A language model with a cache. Its profiles are prefill, then decode."""

    logits: str
    cache: Mapping[str, str]
    """For each past input, the output that feeds it."""
    new_tokens: int
    max_context: int
    """The most tokens of a prompt and its answer, in the profiles and in the gate's texts."""
    takes_padding: bool = False
    """Whether it was seen to ignore masked slots of its cache, so that rows may share a batch."""
    needs_slot_mask: bool = False
    """Whether it does so only after that rewrite, which every route then starts from."""
    head_size: int = 0
    """From its configuration, for a cache that leaves that dimension open."""
    vocabulary: int = 0
    logits_dtype: str = "float32"
    last_logits_only: bool = False
    stop_tokens: tuple[int, ...] = ()
    tokenizer_sha256: str = ""
    takes_gaps: bool = False
    """Whether it also ignores masked slots after a row's tokens, as `static_cache` needs."""
    pads_right: bool = False
    """Whether padding must follow a row's tokens, as for GroupQueryAttention."""
    chat: ChatFormat | None = None
    rules: Rules = field(default_factory=Rules)
    takes_chunks: bool = False
    """Whether it was seen to take a prompt in several calls."""
    own_context: int = 0
    """The model's own limit. A CPU takes that in chunks, where `max_context` was not asked for."""


@dataclass(frozen=True)
class Part:
    """One of the files of a model that is in several."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    takes_batches: bool = False
    """Whether it was gated on the steps of several requests in one call."""


@dataclass(frozen=True)
class ModelInfo:
    """What a sweep needs to know of a model, without loading it again."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    profiles: tuple[Profile, ...]
    decoder: Decoder | None = None
    weight_files: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    size_bytes: int = 0
    opset: int = 0
    fixed_precision: str | None = None
    """Why it is tuned only in its own precision."""
    unfit_for_tensorrt: tuple[str, ...] = ()
    """Its nodes that are quantized in a form that TensorRT refuses."""
    rewrites: Mapping[str, str] = field(default_factory=dict)
    """The rewrites whose pattern is in the model, with what each does."""
    approximate: tuple[str, ...] = ()
    yielded_sha256: str = ""
    """Of the samples that the user's functions gave."""
    notes: tuple[str, ...] = ()
    random_nodes: tuple[str, ...] = ()
    needs_clean_copy: bool = False
    """Whether even the default route starts from a copy, for sparse weights or stale shapes."""
    is_mostly_products: bool = False
    """Whether its time goes on products with large weights, as a transformer's does."""
    task: str = "tensors"
    row_inputs: tuple[str, ...] = ()
    """In a bundle, the inputs along whose first axis batches are split and joined."""
    reads_padding: bool = False
    """In a bundle, whether padding a text was seen to change its answer."""
    token_axes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    """In a bundle whose `run` may pad its ids to the ladder: each output's axes of tokens."""
    batch_budget: int | None = None
    """In a bundle, the most tokens in a batch, or the most rows if they have no tokens."""
    ladder: tuple[tuple[int, int], ...] = ()
    """The rows and tokens that batches are padded to, where each new shape would be compiled."""
    parts: Mapping[str, Part] = field(default_factory=dict)
    """Empty for a model in one file. For any other, `inputs` and `outputs` are the raw data."""

    @property
    def is_one_call(self) -> bool:
        """Whether one call of one engine answers a request."""
        return self.decoder is None and not self.parts

    @property
    def is_weight_bound(self) -> bool:
        """Whether its time goes on reading weights, as when it computes a token at a time."""
        return self.decoder is not None

    @property
    def batches_itself(self) -> bool:
        """Whether a scheduler joins its requests, so that it has no use for streams."""
        return self.decoder is not None

    @property
    def profile(self) -> Profile:
        """One range that holds the shapes of all the profiles."""
        return envelope(self.profiles)

    @property
    def is_large(self) -> bool:
        """Whether its weights need a file of their own."""
        return self.size_bytes > LARGEST_SINGLE_FILE_BYTES


def envelope(profiles: Sequence[Profile]) -> Profile:
    """The first profile, widened to hold the shapes of all."""
    names = profiles[0].opt
    return replace(
        profiles[0],
        min={n: tuple(map(min, zip(*(p.min[n] for p in profiles), strict=False))) for n in names},
        max={n: tuple(map(max, zip(*(p.max[n] for p in profiles), strict=False))) for n in names},
    )
