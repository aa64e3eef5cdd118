"""A routetune sweep against a plain loop that follows trtexec's protocol over the same routes.

The loop is serial. For each route a fresh process rewrites the model, builds it with routetune's
builder, checks one sample, warms up for 200 ms and times for 3 s. The lowest mean wins. trtexec
itself is not run. Both winners are then timed side by side with `tune compare`.
"""

import argparse
import hashlib
import statistics
import tempfile
import time
from pathlib import Path

import models
from common import fresh, print_table, route_text, save, tune, winner_of

from routetune.evaluators import gate
from routetune.evaluators.errors import RouteFailure
from routetune.routes.route import Route
from routetune.search.rig import workload_of
from routetune.storage.folder import WorkFolder
from routetune.verbs.reopening import recorded_setup
from routetune.workers.jobs import Rewrite

ROUTES = {
    "resnet18": "precision=[fp32|fp16|bf16] × space_to_depth × channels_last_mean × cuda_graph",
    "vit_tiny": "precision=[fp32|fp16|bf16] × tanh_gelu × patch_matmul × early_slice",
}


def one_route(setup, workload, route):
    """Return the engine's hash and its mean latency, or None if it is not eligible."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = Rewrite(setup.model, setup.recipe(route), workload, folder / "m/model.onnx").run()
        setup.backend.build(
            model.path, setup.build_options(route), setup.info.profiles, folder / "e"
        )
        key = hashlib.sha256((folder / "e").read_bytes()).hexdigest(), str(setup.run_options(route))
        runner = setup.backend.open(folder / "e", setup.run_options(route), folder / "kernels")
        accuracy = gate.compare(
            runner.run(workload.inputs(0)),
            workload.reference(0),
            setup.info.outputs,
            setup.criteria,
        )
        for seconds in (0.2, 3.0):
            latencies, end = [], time.perf_counter() + seconds
            while time.perf_counter() < end:
                latencies += runner.time(20).latencies_ms
        runner.close()
    return key, statistics.fmean(latencies) if setup.criteria.passes(accuracy) else None


def plain_loop(workdir):
    """It borrows the sweep's samples and reference, which trtexec's user also brings."""
    work = WorkFolder.at(workdir)
    with work.ledger() as ledger:
        setup = recorded_setup(ledger.sweep(None))
    workload, means, seconds = workload_of(setup, work), {}, {}
    for route in setup.space:
        start = time.perf_counter()
        try:
            key, means[route] = fresh(one_route, setup, workload, route)
        except RouteFailure:
            key = route
        seconds.setdefault(key, []).append(time.perf_counter() - start)
    best = min((route for route in means if means[route]), key=means.get, default=Route())
    return best, sum(map(sum, seconds.values())), sum(s[0] for s in seconds.values()), len(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for the models")
    parser.add_argument("names", nargs="*", default=list(ROUTES))
    parser.add_argument("--backend", default="tensorrt-rtx")
    parser.add_argument("--routes", help="in place of each model's own")
    parser.add_argument("--save", help="write every sweep's JSON here")
    arguments = parser.parse_args()
    models.export_all(arguments.names, arguments.folder)
    rows, results = [], {}
    for name in arguments.names:
        with tempfile.TemporaryDirectory() as workdir:
            options = ["--routes", arguments.routes or ROUTES[name], "--backend", arguments.backend]
            ours, our_s = tune(
                "sweep", arguments.folder / f"{name}.onnx", *options, "--workdir", workdir
            )
            print(f"{name}: our sweep took {our_s:.1f} s", flush=True)
            best, loop_s, distinct_s, distinct = plain_loop(workdir)
            winner, gap = winner_of(ours), "the same route"
            if best != winner["route"]:
                ratio = tune("compare", "--against", best, "--workdir", workdir)[0]["speedup"]
                gap = f"{1 / ratio['estimate'] - 1:+.1%} against {route_text(best)}"
        counts = [
            len(ours["trials"]),
            f"{loop_s:.0f} s",
            f"{our_s:.1f} s",
            f"{loop_s / our_s:.1f}×",
        ]
        rows.append(
            [
                models.SMALL.get(name, name),
                *counts,
                f"{distinct_s / our_s:.1f}× ({distinct})",
                route_text(winner["route"]),
                gap,
            ]
        )
        results[name] = ours | {"row": rows[-1]}
        save(arguments.save, results)
    print_table(
        [
            "Model",
            "Routes",
            "Plain loop",
            "routetune",
            "Sooner",
            "Distinct engines only",
            "Winner",
            "Against the loop's best",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
