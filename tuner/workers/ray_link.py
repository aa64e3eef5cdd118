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
from routetune.evaluators.analysis.findings import Piece, Region
from routetune.evaluators.data.samples.workload import Workload
from routetune.storage.engines import with_weights
from routetune.workers import device_jobs, jobs
from routetune.workers.executor import Job, Order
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
        if job.function is jobs.build_engine:
            folders = [job.arguments["store"].folder, job.arguments["scratch"]]
            self._forget_the_dropped()
        elif job.function is device_jobs.time_layers:
            folders = [job.arguments["scratch"].parent]
        for path in _needs(job):
            self._send(path)
        self.call("submit", number, pack(order), list(map(str, folders)), size)

    def bring_back(self, order: Order[Any], result: Any) -> Any:
        """Copy what a job made into the work folder: only the coordinator writes there."""
        job = order.job
        if job.function is jobs.build_engine:
            store, scratch = job.arguments["store"], job.arguments["scratch"]
            paths = list(map(Path, self.call("engine_files", str(store.folder), result)))
            with writing(scratch):
                folder = Path(tempfile.mkdtemp(dir=scratch))
                for path in paths:
                    self._fetch(path, folder / path.name)
                result = store.add(folder / paths[0].name)
            shutil.rmtree(folder, ignore_errors=True)
            self._held |= {path: path.stat().st_mtime_ns for path in store.files(result)}
        elif job.function is device_jobs.gate:
            engine = job.arguments["engine"]
            cache = engine.store.cache_path(engine.sha256)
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


def _needs(job: Job[Any]) -> Iterable[Path]:
    """The files that a job reads."""
    for name, argument in job.arguments.items():
        match argument:
            case Path() if name == "model":
                yield from with_weights(argument)
            case Workload():
                yield from argument.files
            case Piece():
                yield from (*with_weights(argument.model), argument.inputs, argument.reference)
            case Region():
                yield from (argument.plain, argument.rewritten, argument.inputs)
            case device_jobs.Engine(store=store) if job.function is not device_jobs.close_engine:
                yield from (*store.files(argument.sha256), *argument.workload.files)
                engines = filter(None, (argument.sha256, job.arguments.get("kernels_from")))
                yield from filter(Path.exists, map(store.cache_path, engines))
