"""Joins a Ray cluster, and starts an actor on each of its devices."""

import logging
import re
import signal
import socket
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from routetune.configs.errors import ConfigError
from routetune.evaluators.errors import first_line
from routetune.workers.ray_node import Node

_CONNECT_S = 10


def connect(address: str) -> bool:
    """Join the cluster. Return whether this made the connection: a caller's own is kept."""
    if ray.is_initialized():
        return False
    if listening := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d{1,5})", address):
        try:  # Ray itself would go on trying for many minutes.
            socket.create_connection((listening[1], int(listening[2])), _CONNECT_S).close()
        except (OSError, OverflowError, UnicodeError) as error:
            raise _no_cluster(address, error) from None
    own = {"include_dashboard": False} if address == "local" else {}
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise _no_cluster(address, error) from None
    if signal.getsignal(signal.SIGTERM) is not on_termination:  # Ray puts in a handler of its own.
        signal.signal(signal.SIGTERM, on_termination)
    return True


def _no_cluster(address: str, error: Exception) -> ConfigError:
    return ConfigError(
        f"No Ray cluster answers at '{address}' ({first_line(error)}). Start one with "
        "`ray start --head`, or give --ray alone for a local one."
    )


def start_actors(device: str | None) -> tuple[list[Any], bool]:
    """Start one for each GPU or, without any, each node. Also return whether they have GPUs."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    gpus = {node["NodeID"]: int(node["Resources"].get("GPU", 0)) for node in nodes}
    on_gpus = device != "cpu" and any(gpus.values())
    if device not in (None, "cpu", "cuda:0") or (device == "cuda:0" and not on_gpus):
        raise ConfigError(
            f"Ray takes every GPU of its cluster, and this one has {sum(gpus.values())}. "
            "Leave --device out."
        )
    counts = gpus if on_gpus else {n["NodeID"]: int("CPU" in n["Resources"]) for n in nodes}
    remote: Any = ray.remote(Node)
    actors = [
        remote.options(
            num_cpus=0,
            num_gpus=int(on_gpus),
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        ).remote()
        for node, count in counts.items()
        for _ in range(count)
    ]
    return actors, on_gpus
