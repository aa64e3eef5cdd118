"""The executor for a Ray cluster. Builds, gates and timings run on its devices.

Reading and rewriting the model need no device, and stay on the coordinator's machine.
"""

import contextlib
import itertools
import time
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any, Self

import ray
from ray import exceptions
from ray.exceptions import RayError

from routetune.configs.disk import writing
from routetune.configs.errors import ConfigError, MachineError
from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.probing import usable_cores
from routetune.evaluators.errors import first_line
from routetune.storage.states import TrialState
from routetune.workers import jobs, ray_cluster
from routetune.workers.executor import DeviceLostError, JobFailure, Order
from routetune.workers.pool import LocalPool
from routetune.workers.ray_link import Link
from routetune.workers.ray_node import pack

_POLL_S = 0.02
_START_S = 120
# An order that was under way on this many lost nodes may be what brings them down.
_MOST_LOSSES = 3
# Each says that an actor, or a reply that it held, is gone. They share no base class but RayError.
_LOSSES = (
    exceptions.RayActorError,
    exceptions.OutOfMemoryError,
    exceptions.ObjectLostError,
    exceptions.NodeDiedError,
)


class RayPool:
    """An executor with an actor on each device of a cluster."""

    def __init__(self, address: str, device: str | None) -> None:
        self._is_ours = ray_cluster.connect(address)
        self._home, self._at_home = LocalPool(usable_cores()), 0
        self._links: list[Link] = []
        self._affinities: dict[Hashable, Link] = {}
        self._waiting: list[Order[Any]] = []
        self._losses: Counter[Order[Any]] = Counter()
        self._numbers, self._size = itertools.count(), 1
        self._finals_link: Link | None = None
        try:
            actors, self.has_gpu = ray_cluster.start_actors(device)
            self._links = [Link(actor) for actor in actors]
            ray.get([actor.reset.remote() for actor in actors], timeout=_START_S)
        except BaseException as error:
            self.__exit__()
            if not isinstance(error, RayError):
                raise
            raise MachineError(
                f"Not every device of the Ray cluster took an actor: {first_line(error)} Free its "
                "GPUs, and install the same routetune on every node."
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._home.__exit__()
        for link in self._links:
            with contextlib.suppress(RayError):
                ray.get(link.actor.close.remote(), timeout=10)
            ray.kill(link.actor)
        if self._is_ours:
            ray.shutdown()

    @property
    def devices(self) -> int:
        return len(self._links)

    @property
    def live_workers(self) -> int:
        return 0  # On this machine's GPU.

    def resize(self, size: int) -> None:
        self._size = size
        self._home.resize(min(size * self.devices, usable_cores()))

    def submit(self, order: Order[Any]) -> None:
        if order.job.reads_models:
            self._at_home += 1
            self._home.submit(order)
        else:
            self._waiting.append(order)

    def wait(self, deadline: float | None = None) -> list[tuple[Order[Any], Any]]:
        while True:
            finished = [*self._dispatch(), *self._collect()]
            if self._at_home:
                at_home = self._home.wait(time.monotonic() + _POLL_S)
                self._at_home -= len(at_home)
                finished += at_home
            if finished or (deadline is not None and time.monotonic() >= deadline):
                return finished

    def release(self, affinity: Hashable) -> None:
        if link := self._affinities.pop(affinity, None):
            link.actor.release.remote(affinity)

    def is_bound(self, affinity: Hashable) -> bool:
        return affinity in self._affinities

    def reset(self) -> None:
        self._home.reset()
        for link in list(self._links):
            link.orders, link.polling = {}, None
            with self._guard(link):
                link.call("reset")
        self._at_home, self._waiting, self._affinities = 0, [], {}

    def _dispatch(self) -> Iterator[tuple[Order[Any], Any]]:
        while self._waiting:
            order = self._waiting.pop(0)
            if self._losses[order] >= _MOST_LOSSES:
                reason = f"three nodes were lost while it was {order.job.doing}"
                yield order, JobFailure(TrialState.CRASHED, reason)
            elif order.job.function is jobs.probe:
                yield order, self._probe(order)
            else:
                link = self._link_for(order)
                with self._guard(link):
                    link.submit(next(self._numbers), order, self._size)

    def _link_for(self, order: Order[Any]) -> Link:
        if not self._links:
            raise MachineError("Every node of the Ray cluster was lost. Restore it, and resume.")
        if order.one_device:
            if self._finals_link and self._finals_link not in self._links:
                self._finals_link = None
                raise DeviceLostError
            link = self._finals_link = self._finals_link or self._links[0]
        else:
            bound = Counter(self._affinities.values())
            link = self._affinities.get(order.affinity) or min(
                self._links, key=lambda each: (len(each.orders), bound[each])
            )
        if order.affinity is not None:
            self._affinities[order.affinity] = link
        return link

    def _collect(self) -> Iterator[tuple[Order[Any], Any]]:
        busy = [link for link in self._links if link.orders]
        for link in busy:
            link.polling = link.polling or link.actor.poll.remote(_POLL_S)
        ready = ray.wait([link.polling for link in busy], timeout=_POLL_S)[0] if busy else []
        for link in [link for link in busy if link.polling in ready]:
            with self._guard(link):
                reply, link.polling = link.polling, None
                for number, result, log in ray.get(reply):
                    order = link.orders[number]
                    with writing(order.log), order.log.open("ab") as file:
                        file.write(log)
                    if not isinstance(result, Exception):
                        result = link.bring_back(order, result)
                    elif not isinstance(result, JobFailure):
                        raise result
                    yield link.orders.pop(number), result

    def _probe(self, order: Order[Any]) -> Machine | JobFailure:
        """Every device is asked, and all must be alike: their timings are compared."""
        found: list[Machine] = []
        for link in list(self._links):
            with self._guard(link):
                link.call("submit", 0, pack(order), [], self._size)
                while not (ended := link.call("poll", 1)):
                    pass
                if isinstance(result := ended[0][1], JobFailure):
                    return result
                if isinstance(result, Exception):
                    raise result
                found.append(result)
        if not found:
            raise MachineError("Every node of the Ray cluster was lost. Restore it, and resume.")
        return alike(found)

    @contextlib.contextmanager
    def _guard(self, link: Link) -> Iterator[None]:
        """A lost node's orders go back in line, for the others to take."""
        try:
            yield
        except _LOSSES:
            ray.kill(link.actor)  # One that only lost a reply would go on holding its device.
            self._links.remove(link)
            self._losses.update(link.orders.values())
            self._waiting += link.orders.values()
            self._affinities = {
                affinity: each for affinity, each in self._affinities.items() if each is not link
            }


def alike(machines: list[Machine]) -> Machine:
    """One description of a cluster's devices, which must all be of one kind."""
    if troubled := next((machine for machine in machines if machine.problem), None):
        return troubled
    kinds = sorted(
        {f"{m.hardware} ({m.backend} {m.version} {m.driver}".strip() + ")" for m in machines}
    )
    if len(kinds) > 1:
        raise ConfigError(
            f"The Ray cluster mixes {' and '.join(kinds)}, whose times cannot be compared. Use a "
            "cluster of one kind."
        )
    return replace(machines[0], gpu_uuid=None)  # This machine can neither lock nor watch it.
