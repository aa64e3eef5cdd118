"""On a GPU: `run` as a service calls it, beside what the engine and the link could do.

`images` feeds ResNet-18, after a default sweep for throughput. `ladder` calls an encoder at lengths
that it has not seen, and `no-ladder` does so without the ladder. Those two sweep only fp16.
"""

import argparse
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import seeded_graphs
from common import print_table, route_text

import routetune
from routetune.evaluators.backends import gpu
from routetune.evaluators.backends.interleaving import interleaved, wall_ms
from routetune.evaluators.backends.resident import DeviceTensor
from routetune.evaluators.backends.trt.backend import TensorRT

IMAGES, TIMED, BATCH, THREADS, ROUNDS = 1024, 8, 64, 32, 5


def swept(model, name, routes, **options):
    """Return the bundle, and the seconds that its sweep took."""
    workdir, start = model.parent / name, time.perf_counter()
    result = routetune.sweep(model, routes, workdir=workdir, device="cuda", **options)
    seconds = time.perf_counter() - start
    print(f"{name}: {route_text(result.winner.route)} won in {seconds:.0f} s", flush=True)
    return routetune.export(output=f"{workdir}.bundle", format="bundle", workdir=workdir), seconds


def link_bytes_per_s(size_bytes):
    gpu.use("cuda:0")
    pinned, target = gpu.Pinned(), gpu.Buffer((size_bytes,), np.uint8)
    pinned.reserve(size_bytes)
    source = DeviceTensor(pinned.address, target.shape, target.dtype)
    with closing(gpu.Stream()) as stream:
        timing = gpu.time_calls([(stream, partial(stream.copy, target.address, source))], 20)
    pinned.free()
    target.free()
    return 1000 * size_bytes / timing.median_ms


def image_calls(engine, images):
    """Each sends all the images."""
    import cupy
    import cupyx

    def run(batch):
        return engine.run({"image": batch})["output"]

    def from_threads(count, size):
        batches = np.split(images, len(images) // size)
        with ThreadPoolExecutor(count) as pool:
            list(pool.map(lambda n: list(map(run, batches[n::count])), range(count)))

    def on_device(batches):
        [cupy.from_dlpack(each) for each in list(map(run, batches))]
        cupy.cuda.get_current_stream().synchronize()

    pinned = cupyx.empty_like_pinned(images)
    pinned[:] = images
    return {
        "Device arrays": partial(on_device, cupy.split(cupy.asarray(images), len(images) // BATCH)),
        "Host arrays, all in one call": partial(run, images),
        "Host arrays that are pinned, all in one call": partial(run, pinned),
        f"Host arrays, 4 threads with {BATCH} each": partial(from_threads, 4, BATCH),
        f"Host arrays, one thread with {BATCH}": partial(from_threads, 1, BATCH),
        f"Host arrays, {THREADS} threads with one each": partial(from_threads, THREADS, 1),
    }


def images(folder):
    model = seeded_graphs.resnet18(folder / "resnet18.onnx")
    bundle, _ = swept(model, "images", None, dim=f"batch=1,{TIMED},{BATCH}", objective="throughput")
    pixels = np.random.default_rng(0).random((IMAGES, 3, 224, 224), np.float32)
    with routetune.load(bundle) as engine:
        reported = engine.manifest["measurements"]["throughput_qps"] * (
            engine.info.batch_budget or TIMED
        )
        link = link_bytes_per_s(pixels[:BATCH].nbytes) / pixels[0].nbytes
        calls = image_calls(engine, pixels)
        times = interleaved({name: partial(wall_ms, calls[name]) for name in calls}, 1 + ROUNDS)
    rows = [["The engine, as reported", f"{reported:,.0f}", ""], ["The link", f"{link:,.0f}", ""]]
    rates = {name: 1000 * IMAGES / statistics.median(each[1:]) for name, each in times.items()}
    engine_rate = max(reported, rates["Device arrays"])  # A disturbed sweep reports too little.
    for name, rate in rates.items():
        bound = min(engine_rate, link) if name.startswith("Host") else reported
        rows.append([name, f"{rate:,.0f}", f"{rate / bound:.2f}"])
    print_table(["ResNet-18", "Images a second", "Of what bounds it"], rows)


def first_over_repeated(bundle):
    """The seconds to load, each new length's first time over its later ones, and those."""
    start = time.perf_counter()
    with routetune.load(bundle) as engine:
        load_s, draw, ratios = time.perf_counter() - start, np.random.default_rng(0), []
        engine.run(dict.fromkeys(("input_ids", "attention_mask"), np.ones((8, 32), int)))
        for tokens in draw.choice(np.arange(2, 257), 30, replace=False):
            ids = draw.integers(1000, size=(draw.integers(1, 9), tokens))
            call = partial(engine.run, {"input_ids": ids, "attention_mask": np.ones_like(ids)})
            first, *later = (wall_ms(call) for _ in range(8))
            ratios.append((first / statistics.median(later), statistics.median(later)))
    return load_s, *zip(*ratios, strict=True)


def lengths(folder, *, has_ladder=True):
    model = seeded_graphs.encoder(folder / "encoder.onnx")
    name, dims = "ladder" if has_ladder else "no-ladder", ["batch=1,8,8", "tokens=2,32,256"]
    with patch.object(TensorRT, "compiles_each_shape", has_ladder):
        bundle, sweep_s = swept(model, name, "precision=fp16", dim=dims)
    load_s, ratios, later_ms = first_over_repeated(bundle)
    rows = [
        ["The sweep, in seconds", f"{sweep_s:.1f}"],
        ["Loading, in seconds", f"{load_s:.2f}"],
        ["The slowest call at a new length, over that call repeated", f"{max(ratios):.2f}"],
        ["The median of those ratios", f"{statistics.median(ratios):.2f}"],
        ["A repeated call, in ms", f"{statistics.median(later_ms):.2f}"],
    ]
    print_table([name, "Result"], rows)


PARTS = {"images": images, "ladder": lengths, "no-ladder": partial(lengths, has_ladder=False)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, for the models and their sweeps")
    parser.add_argument("--only", choices=PARTS, action="append")
    given = parser.parse_args()
    os.environ["XDG_CACHE_HOME"] = str(given.folder)  # So that no earlier run's shapes are known.
    given.folder.mkdir(parents=True, exist_ok=True)
    for part in given.only or PARTS:
        PARTS[part](given.folder)
