"""The one table of options. It feeds the commands, sweep files, the Python API and the service.

To add an option, add a field. It reaches the service only if it says how it is `sent`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields

from routetune.configs import kinds, values
from routetune.configs.option import Option, Sent, option
from routetune.configs.profiles import Dims, ProfileRequest
from routetune.configs.registry import BACKENDS, SEARCHES
from routetune.configs.sources import Source
from routetune.configs.values import Shapes

TEXT, FILE, FOLDER = Sent.AS_TEXT, Sent.AS_FILE, Sent.AS_FOLDER


@dataclass(frozen=True)
class Options:
    """The value of each option. In one that is by output, the name "" stands for the rest."""

    # What to try
    routes: str | None = option(
        kinds.EXPRESSION,
        None,
        'Such as "fusion×precision". By default, all that suits the model.',
        sent=TEXT,
    )
    fixed: Mapping[str, str] = option(
        kinds.KNOB_VALUES, {}, "For every route, the default too, such as tf32=off.", sent=TEXT
    )
    backend: str = option(
        kinds.choice(("auto", *BACKENDS)),
        "auto",
        f"auto (default), {', '.join(BACKENDS)}.",
        sent=TEXT,
    )
    device: str | None = option(kinds.DEVICE, None, "cpu, cuda or cuda:N.", sent=TEXT)
    search: str = option(
        kinds.choice(SEARCHES), "auto", f"{', '.join(SEARCHES)}. The default is auto.", sent=TEXT
    )
    plugins: tuple[str, ...] = option(
        kinds.LIBRARIES, (), "Custom operators to load.", name="plugin"
    )
    task: str | None = option(
        kinds.NAME,
        None,
        "Such as classify, rerank or tensors. By default, found from the model.",
        sent=TEXT,
    )

    # Shapes
    shapes: Shapes = option(kinds.SHAPES, {}, "Such as x:8x3x224x224,mask:8x128.", sent=TEXT)
    min_shapes: Shapes = option(
        kinds.SHAPES, {}, "The smallest that the engine must take.", sent=TEXT
    )
    opt_shapes: Shapes = option(kinds.SHAPES, {}, "Those to time. The same as --shapes.", sent=TEXT)
    max_shapes: Shapes = option(
        kinds.SHAPES, {}, "The largest that the engine must take.", sent=TEXT
    )
    dims: Dims = option(kinds.DIMS, {}, "Such as batch=1,8,32 or seq=128.", name="dim", sent=TEXT)
    profiles: tuple[ProfileRequest, ...] = option(
        kinds.PROFILES, (), 'One of a mix: "batch=8 weight=3".', name="profile", sent=TEXT
    )
    prompt_tokens: int | None = option(
        kinds.integer(1), None, "For a decoder (default 64).", sent=TEXT
    )
    new_tokens: int | None = option(
        kinds.integer(2), None, "For a decoder (default 64).", sent=TEXT
    )
    max_context: int | None = option(
        kinds.integer(3),
        None,
        "The most tokens that a decoder takes, prompt and answer together.",
        sent=TEXT,
    )

    # Samples
    inputs: tuple[Source, ...] = option(
        kinds.SOURCES,
        (),
        "Text, images, audio, .npz, .npy, .bin, .json; a folder; name:file,…; or module:function.",
        sent=FOLDER,
    )
    reference: tuple[Source, ...] = option(kinds.SOURCES, (), "The expected outputs.", sent=FOLDER)
    calibration: tuple[Source, ...] = option(
        kinds.SOURCES, (), "Samples for int8 and fp8.", sent=FOLDER
    )
    processor: str | None = option(
        kinds.PROCESSOR,
        None,
        "Prepares text, images or audio. By default, the model's own.",
        sent=FOLDER,
    )

    # The gate
    score: str | None = option(
        kinds.SCORE,
        None,
        f"Judge by the task: {', '.join(kinds.SCORES)} or module:function.",
        sent=TEXT,
    )
    labels: str | None = option(
        kinds.FILE, None, "For --score: .npy, .txt or .csv, or COCO JSON for map.", sent=FILE
    )
    max_drop: float | None = option(
        kinds.DROP, None, "How much worse than the reference's score (default 1%).", sent=TEXT
    )
    min_score: float | None = option(
        kinds.SCORE_BOUND, None, "The worst score allowed, in place of --max-drop.", sent=TEXT
    )
    metric: Mapping[str, str] = option(
        kinds.METRIC,
        {},
        f"{', '.join(kinds.METRICS)} or module:function. The default is auto.",
        sent=TEXT,
    )
    threshold: Mapping[str, float] = option(
        kinds.by_output("T", values.positive),
        {},
        "A loss must be under this (default 0.01; for a decoder, kl=0.005 and top1=0.1).",
        sent=TEXT,
    )
    mismatch_rate: Mapping[str, float] = option(
        kinds.by_output("R", values.share),
        {},
        "The share that may differ: of integers (default 0), or of decisions (default 0.01).",
        sent=TEXT,
    )
    top_k: int = option(kinds.integer(1), 5, "For the topk metric (default 5).", sent=TEXT)
    class_axis: int | None = option(
        kinds.integer(0), None, "For top1, topk and kl (default: the last).", sent=TEXT
    )
    atol: float = option(kinds.TOLERANCE, 1e-5, "For the l0 metric (default 1e-5).", sent=TEXT)
    rtol: float = option(kinds.TOLERANCE, 1e-5, "For the l0 metric (default 1e-5).", sent=TEXT)

    # What counts as best
    objective: str = option(
        kinds.choice(("latency", "p99", "throughput")),
        "latency",
        "latency (default), p99 or throughput.",
        sent=TEXT,
    )
    max_latency_ms: float | None = option(
        kinds.LATENCY, None, "A bound on p99, such as 5ms.", name="max_latency", sent=TEXT
    )
    max_memory_bytes: int | None = option(
        kinds.SIZE, None, "A bound on device memory, such as 2GiB.", name="max_memory", sent=TEXT
    )

    # The least timing of each finalist
    warm_up_s: float | None = option(
        kinds.DURATION, None, "Before each round of the finals, such as 200ms.", name="warm_up"
    )
    min_time_s: float | None = option(
        kinds.DURATION, None, "Time each finalist for at least this long.", name="min_time"
    )
    min_calls: int | None = option(kinds.integer(1), None, "Time at least this many calls of each.")

    # Limits and resources
    budget_s: float | None = option(
        kinds.DURATION,
        None,
        "Time for this command, finals included, such as 10m.",
        name="budget",
        sent=TEXT,
    )
    max_trials: int | None = option(
        kinds.integer(1),
        None,
        "Stop after this many trials, the default route's included.",
        sent=TEXT,
    )
    trial_timeout_s: float = option(
        kinds.DURATION,
        600.0,
        "For each build or run (default 10m).",
        name="trial_timeout",
        sent=TEXT,
    )
    jobs: int | None = option(
        kinds.integer(1), None, "Workers at once. By default, from cores and free memory."
    )
    ray: str | None = option(
        kinds.RAY_ADDRESS,
        None,
        "Run trials on a Ray cluster: by default, a local one.",
        bare_value="local",
    )
    seed: int = option(
        kinds.integer(0), 0, "For generated inputs and the search (default 0).", sent=TEXT
    )
    keep_engines: bool = option(kinds.SWITCH, False, "Keep the losers' engines too.")
    timing_cache: str | None = option(
        kinds.FILE, None, "A TensorRT timing cache that every build reads and adds to."
    )
    verbose: bool = option(kinds.SWITCH, False, "Put all that TensorRT's builder says in the logs.")


DECLARED = [
    Option(**{"name": each.name, "setting": each.name, **each.metadata}) for each in fields(Options)
]
MODEL = Option("model", "model", kinds.MODEL, "An ONNX file, a checkpoint's folder, or hf:ID.")
ROUTES_FILE = Option("routes_file", "routes", kinds.ROUTES_FILE, "Read --routes from a file.")
OPTIONS = {each.name: each for each in (MODEL, ROUTES_FILE, *DECLARED)}
