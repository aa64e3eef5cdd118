"""A default bundle's `embed`, called as a service calls it, beside sentence-transformers.

It runs on a GPU if the bundle was tuned for one. The texts are sentences of Python's language
reference: 256 for the sweep, and up to 1,600 others here. On the CPU, the peer needs its `onnx` and
`openvino` extras, and NNCF.
"""

import argparse
import random
import re
import shlex
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from common import fresh, print_table, route_text, tune

import routetune
from routetune.evaluators.backends.interleaving import interleaved, wall_ms
from routetune.search.interval import speedup

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SAMPLES, THREADS, LEAST_COSINE = 256, 32, 0.99
PEER_BATCHES = {"cpu": (4, 8, 32), "gpu": (32, 128, 512)}


def sentences():
    text = " ".join(" ".join(topics.values()).split())
    found = sorted({s for s in re.split(r"(?<=[.?!]) (?=[A-Z])", text) if len(s.split()) > 3})
    random.Random(0).shuffle(found)
    return found


def swept(folder, samples, model, flags):
    """The bundle of a sweep, made once."""
    bundle, work = folder / "embed.bundle", ("--workdir", folder / "work")
    if not bundle.exists():
        (folder / "sentences.txt").write_text("\n".join(samples))
        source = model if Path(model).exists() else f"hf:{model}"
        tune("sweep", source, "--inputs", folder / "sentences.txt", *work, *shlex.split(flags))
        tune("export", "--format", "bundle", "-o", bundle, *work)
    return bundle


def passes_after_load(bundle, texts):
    """In ms: the first pass, and the median of two later ones."""
    with routetune.load(bundle) as engine:
        first, *later = (wall_ms(partial(engine.embed, texts)) for _ in range(3))
    return first, statistics.median(later)


def slowest_new_length(bundle):
    """Of a lone text at each length, the largest ratio of its first call to that call repeated."""
    ratios = []
    with routetune.load(bundle) as engine:
        for words in random.Random(0).sample(range(1, 250), 30):
            call = partial(engine.embed, " ".join(["the"] * words), truncate=True)
            first, *later = (wall_ms(call) for _ in range(4))
            ratios.append(first / statistics.median(later))
    return max(ratios)


def from_threads(engine, texts):
    with ThreadPoolExecutor(THREADS) as pool:
        return np.stack(list(pool.map(engine.embed, texts)))


def cosine(found, expected):
    norms = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(np.mean((found * expected).sum(axis=1) / norms))


def after_a_pause(call):
    time.sleep(0.2)  # The last contender's threads may still spin.
    return wall_ms(call)


def best_peers(forms, batches, texts, expected):
    """Screen each form at each batch size. Return the two fastest that keep to the bound."""
    calls, rows = {}, []
    for name, opened in forms.items():
        model = opened()
        score = cosine(model.encode(texts), expected)
        for size in batches:
            call = partial(model.encode, batch_size=size)
            rate = 1000 * len(texts) / after_a_pause(partial(call, texts))
            rows.append([name, size, f"{score:.4f}", f"{rate:,.0f}"])
            if score >= LEAST_COSINE:
                calls[f"{name}, batches of {size}"] = rate, call
    print_table(["The peer's form", "Batch", "Cosine", "Texts a second, in screening"], rows)
    return {name: calls[name][1] for name in sorted(calls, key=lambda n: -calls[n][0])[:2]}


def compare(engine, peers, texts, rounds):
    """Print each one's rate, and the lead of `embed` over it. Return the rate of `embed`."""
    ours = {"embed": engine.embed, f"{THREADS} threads": partial(from_threads, engine)}
    timers = {n: partial(after_a_pause, partial(c, texts)) for n, c in (ours | peers).items()}
    times = interleaved(timers, rounds)
    rates = {name: 1000 * len(texts) / statistics.median(each) for name, each in times.items()}
    lead = "{0.estimate:.2f}× ({0.low:.2f} to {0.high:.2f})"
    rows = [
        [name, f"{rates[name]:,.0f}", *(lead.format(speedup(times[name], times[n])) for n in ours)]
        for name in times
    ]
    print_table(["Contender", "Texts a second", *(f"The lead of {n}" for n in ours)], rows)
    return rates["embed"]


def main():
    import embed_peers

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the sweep, its bundle and the peer's forms")
    parser.add_argument("--texts", type=int, default=1600)
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--forms", default="", help="a pattern for those of the peer to screen")
    parser.add_argument(
        "--model", default=MODEL, help="a name on the hub, or a checkpoint's folder"
    )
    parser.add_argument("--flags", default="", help="for the sweep, which is then no default one")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    samples, texts = sentences()[:SAMPLES], sentences()[SAMPLES:][: given.texts]
    bundle = swept(given.folder, samples, given.model, given.flags)
    first_ms, later_ms = fresh(passes_after_load, bundle, texts)
    slowest = fresh(slowest_new_length, bundle)
    with routetune.load(bundle) as engine:
        if engine.manifest["machine"]["device"] == "cpu":
            device, forms = "cpu", embed_peers.on_cpu(given.model, given.folder, samples)
        else:
            device, forms = "gpu", embed_peers.on_gpu(given.model)
        forms = {name: each for name, each in forms.items() if re.search(given.forms, name)}
        some = texts[:SAMPLES] if device == "cpu" else texts
        expected = embed_peers.reference(given.model, some, "cpu" if device == "cpu" else "cuda")
        print(f"{route_text(engine.manifest['route'])}: {cosine(engine.embed(some), expected):.4f}")
        peers = best_peers(forms, PEER_BATCHES[device], some, expected)
        rate = compare(engine, peers, texts, given.rounds)
        lone_ms = statistics.median(wall_ms(partial(engine.embed, text)) for text in some)
        reported = engine.manifest["measurements"]["requests"]
    rows = [
        ["The first pass's rate, over a later one's", f"{later_ms / first_ms:.2f}"],
        ["The slowest call at a new length, over that call repeated", f"{slowest:.2f}"],
        ["The reported rate, over the real", f"{reported['items_per_s'] / rate:.2f}"],
        ["A lone text's reported time, over the real", f"{reported['lone_ms'] / lone_ms:.2f}"],
        ["A lone text, in ms", f"{lone_ms:.2f}"],
    ]
    print_table(["Measure", "Result"], rows)


if __name__ == "__main__":
    main()
