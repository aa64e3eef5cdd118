"""A routetune sweep against a plain loop that follows trtexec's protocol over the same routes.

The loop is serial. For each route a fresh process rewrites the model, builds it with routetune's
builder, checks one sample, warms up for 200 ms and times for 3 s. The lowest mean wins. trtexec
itself is not run.

Our sweeps run one at a time on an idle machine. Then the models' loops run side by side, taking
turns on the GPU. The time that a loop waits for its turn is not counted. Both winners are then
timed side by side with `tune compare`.
"""

import argparse
import hashlib
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
from common import fresh, print_table, route_text, save, tune, winner_of

from routetune.evaluators.backends import watch
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.gate.comparison import compare
from routetune.routes.route import Route
from routetune.search.recipes import Recipes
from routetune.session.records import recorded_plan
from routetune.session.workload import workload_of
from routetune.storage.folder import WorkFolder
from routetune.workers.jobs import rewrite

ROUTES = {
    "resnet18": "precision=[fp32|fp16|bf16] × space_to_depth × channels_last_mean × cuda_graph",
    "vit_tiny": "precision=[fp32|fp16|bf16] × tanh_gelu × patch_matmul × early_slice",
}


def one_route(plan, workload, route):
    """Return the engine's hash, its mean latency or None if it is not eligible, and its wait."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        recipe = Recipes(plan.backend, plan.machine, plan.model, plan.catalog).for_route(route)
        model = rewrite(plan.model_path, recipe, workload, folder / "m/model.onnx").run()
        plan.backend.build(model.path, recipe.build_options, plan.model.profiles, folder / "e")
        key = hashlib.sha256((folder / "e").read_bytes()).hexdigest(), str(recipe.run_options)
        runner = plan.backend.open(folder / "e", recipe.run_options, folder / "kernels")
        asked = time.perf_counter()
        with watch.gpu_lock(plan.machine.gpu_uuid, exclusive=True):
            waited_s = time.perf_counter() - asked
            outputs = runner.infer_as_timed(workload.inputs(0))
            accuracy = compare(outputs, workload.reference(0), plan.model.outputs, plan.criteria)
            for seconds in (0.2, 3.0):
                latencies, end = [], time.perf_counter() + seconds
                while time.perf_counter() < end:
                    latencies += runner.time(20).latencies_ms
        runner.close()
    return key, statistics.fmean(latencies) if plan.criteria.passes(accuracy) else None, waited_s


def plain_loop(workdir):
    """It borrows the sweep's samples and reference, which trtexec's user also brings."""
    work = WorkFolder.at(workdir)
    with work.ledger() as ledger:
        plan = recorded_plan(ledger.sweep(None))
    workload, means, seconds = workload_of(plan, work), {}, {}
    for route in plan.space:
        start = time.perf_counter()
        try:
            key, means[route], waited_s = fresh(one_route, plan, workload, route)
        except RouteFailure:
            key, waited_s = route, 0
        seconds.setdefault(key, []).append(time.perf_counter() - start - waited_s)
    best = min((route for route in means if means[route]), key=means.get, default=Route())
    return best, sum(map(sum, seconds.values())), sum(s[0] for s in seconds.values()), len(seconds)


def row(name, workdir, ours, our_s, loop):
    best, loop_s, distinct_s, distinct = loop
    winner, gap = winner_of(ours), "the same route"
    if best != winner["route"]:
        ratio = tune("compare", "--against", best, "--workdir", workdir)[0]["speedup"]
        gap = f"{1 / ratio['estimate'] - 1:+.1%} against {route_text(best)}"
    times = [f"{loop_s:.0f} s", f"{our_s:.1f} s", f"{loop_s / our_s:.1f}×"]
    alike = f"{distinct_s / our_s:.1f}× ({distinct} routes)"
    return [
        models.SMALL[name],
        len(ours["trials"]),
        *times,
        alike,
        route_text(winner["route"]),
        gap,
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models")
    parser.add_argument("names", nargs="*", default=list(ROUTES))
    parser.add_argument("--backend", default="tensorrt-rtx")
    parser.add_argument("--routes", help="in place of each model's own")
    parser.add_argument("--save", help="write every sweep's JSON here")
    arguments = parser.parse_args()
    models.export_all(arguments.names, arguments.folder)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        workdirs, ours = {name: Path(scratch, name) for name in arguments.names}, {}
        for name, workdir in workdirs.items():
            options = ["--routes", arguments.routes or ROUTES[name], "--backend", arguments.backend]
            ours[name] = tune(
                "sweep", arguments.folder / f"{name}.onnx", *options, "--workdir", workdir
            )
            print(f"{name}: our sweep took {ours[name][1]:.1f} s", flush=True)
        save(arguments.save, ours)
        loops = dict(zip(workdirs, pool.map(plain_loop, workdirs.values()), strict=True))
        print("The plain loops:", loops, flush=True)
        rows = [row(name, workdirs[name], *ours[name], loops[name]) for name in workdirs]
    headings = ["Model", "Routes", "Plain loop", "routetune", "Sooner", "Distinct engines only"]
    print_table([*headings, "Winner", "Its time against the loop's best"], rows)


if __name__ == "__main__":
    main()
