"""A real cluster of two nodes on this machine. Each actor has a folder of its own."""

import os
import socket
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import routetune
from routetune.evaluators.backends.base import Machine
from routetune.workers import flows
from support import models
from support.cli import tune_json

NODE = {
    "num_cpus": 1,
    "num_gpus": 0,
    "object_store_memory": 100 << 20,
    "node_ip_address": "127.0.0.1",
}


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    """Ray reads these as it is imported."""
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")


@pytest.fixture
def cluster():
    import ray
    from ray.cluster_utils import Cluster

    made = Cluster(initialize_head=True, head_node_args=NODE | {"include_dashboard": False})
    made.second = made.add_node(**NODE)
    yield made
    ray.shutdown()
    made.shutdown()


def nodes_that_built():
    """Each keeps its engines in a folder of its own."""
    return len(
        {
            p.parent
            for p in Path(tempfile.gettempdir()).glob(
                f"routetune-node-*{Path.cwd()}/.tune/engines/*"
            )
        }
    )


@pytest.mark.slow
def test_a_lost_node_costs_only_a_retry(cluster, mlp):
    used = []

    def on_progress(progress):
        if progress.done >= 8 and progress.doing.startswith("Timing") and not used:
            used.append(nodes_that_built())
            cluster.remove_node(cluster.second, allow_graceful=False)

    routes = "fusion=[all|none] × precision=[fp32|int8] × threads=[1..5]"
    options = {"device": "cpu", "jobs": 1, "threshold": 0.2, "on_progress": on_progress}
    result = routetune.sweep(mlp, routes, ray=cluster.address, **options)
    assert used == [2]
    assert len(result.trials) == 21
    assert {trial.status for trial in result.trials} <= {"eligible", "duplicate"}
    x = {"x": models.normal(4, 32)}
    with routetune.load(routetune.export(output="a.bundle", format="bundle")) as engine:
        assert models.rel(engine.run(x)["y"], models.run(models.mlp(), x)["y"]) < 0.2


@pytest.mark.slow
def test_a_reply_that_ray_loses_or_kills_for_memory_costs_only_a_retry(cluster, monkeypatch):
    import ray
    from ray.exceptions import ObjectLostError, OutOfMemoryError

    from routetune.workers.executor import Job
    from routetune.workers.ray_pool import RayPool

    cluster.add_node(**NODE)
    errors, get = [OutOfMemoryError("killed"), ObjectLostError("00", b"", "")], ray.get

    def get_or_fail(*arguments, **options):
        if errors:
            raise errors.pop()
        return get(*arguments, **options)

    job = Job(SimpleNamespace(__wrapped__=os.getuid), {}, "asking", reads_models=False)
    with RayPool(cluster.address, "cpu") as pool:
        monkeypatch.setattr(ray, "get", get_or_fail)
        workers = flows.Workers(pool, lambda trial: Path("log").absolute(), 60)
        assert workers.complete(workers.step(job, 0)) == os.getuid()
        assert (errors, pool.devices) == ([], 1)


@pytest.mark.slow
def test_alone_the_flag_starts_a_local_cluster(mlp):
    sweep = ("sweep", mlp, "--routes", "fusion=all", "--device", "cpu")
    document = tune_json(*sweep, "--ray", fresh=True)
    assert document["verdict"] == "default_stands"


def test_an_address_where_nothing_listens(mlp):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(routetune.InputError, match="No Ray cluster answers"):
            routetune.sweep(mlp, ray=f"127.0.0.1:{unused.getsockname()[1]}")


def test_mixed_gpus_are_refused():
    from routetune.workers.ray_pool import alike

    machines = [
        Machine("tensorrt", "cuda:0", version="11", hardware=name) for name in ("L4", "H100")
    ]
    assert alike(machines[:1] * 2) == machines[0]
    with pytest.raises(routetune.InputError, match="mixes H100 .* and L4"):
        alike(machines)
