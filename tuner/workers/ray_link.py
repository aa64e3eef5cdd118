"""The coordinator's end of one Ray actor: calls, and the files that go with them."""

import itertools
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ray

from routetune.configs.atomic import replacing
from routetune.configs.disk import writing
from routetune.storage.engines import with_weights
from routetune.workers import device_jobs, jobs
from routetune.workers.executor import Order
from routetune.workers.ray_node import PIECE_BYTES, pack


class Link:
    """The connection to one actor. Any method raises a RayError once its node is lost."""

    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.orders: dict[int, Order[Any]] = {}
        self.polling: Any = None
        self._held: dict[Path, int] = {}
        """The files that the node has, each with the time of the version sent."""

    def call(self, method: str, *arguments: object) -> Any:
        return ray.get(getattr(self.actor, method).remote(*arguments))

    def submit(self, number: int, order: Order[Any], size: int) -> None:
        job, folders = order.job, list[Path]()
        self.orders[number] = order
        if isinstance(job, jobs.BuildEngine):
            folders = [job.store.folder, job.scratch]
            self._forget_the_dropped()
        elif isinstance(job, device_jobs.TimeLayers):
            folders = [job.scratch.parent]
        for path in _needs(job):
            self._send(path)
        self.call("submit", number, pack(order), list(map(str, folders)), size)

    def bring_back(self, order: Order[Any], result: Any) -> Any:
        """Copy what a job made into the work folder: only the coordinator writes there."""
        job = order.job
        if isinstance(job, jobs.BuildEngine):
            paths = [
                Path(each) for each in self.call("engine_files", str(job.store.folder), result)
            ]
            with writing(job.scratch):
                folder = Path(tempfile.mkdtemp(dir=job.scratch))
                for path in paths:
                    self._fetch(path, folder / path.name)
                result = job.store.add(folder / paths[0].name)
            shutil.rmtree(folder, ignore_errors=True)
            self._held |= {path: path.stat().st_mtime_ns for path in job.store.files(result)}
        elif isinstance(job, device_jobs.Gate):
            cache = job.engine.store.cache_path(job.engine.sha256)
            if self.call("get", str(cache), 1 << 40) is not None:
                with replacing(cache) as draft:
                    self._fetch(cache, draft)
                self._held[cache] = cache.stat().st_mtime_ns
        return result

    def _send(self, path: Path) -> None:
        if self._held.get(path) == (version := path.stat().st_mtime_ns):
            return
        with path.open("rb") as file:
            for offset in range(0, max(1, path.stat().st_size), PIECE_BYTES):
                self.call("put", str(path), offset, file.read(PIECE_BYTES))
        self._held[path] = version

    def _fetch(self, path: Path, target: Path) -> None:
        with target.open("wb") as file:
            for offset in itertools.count(0, PIECE_BYTES):
                if file.write(self.call("get", str(path), offset)) < PIECE_BYTES:
                    return

    def _forget_the_dropped(self) -> None:
        if dropped := [path for path in self._held if not path.exists()]:
            self.call("forget", list(map(str, dropped)))
            self._held = {path: at for path, at in self._held.items() if path not in dropped}


def _needs(job: object) -> Iterable[Path]:
    yield from getattr(job, "needs", ())  # A job may list its own files.
    if isinstance(job, jobs.BuildEngine | device_jobs.TimeLayers):
        yield from with_weights(job.model)
    if isinstance(job, device_jobs.TimeLayers):
        yield from job.workload.files
    if (engine := getattr(job, "engine", None)) and not isinstance(job, device_jobs.Close):
        yield from (*engine.store.files(engine.sha256), *engine.workload.files)
        caches = map(
            engine.store.cache_path,
            filter(None, (engine.sha256, getattr(job, "kernels_from", None))),
        )
        yield from (cache for cache in caches if cache.exists())
