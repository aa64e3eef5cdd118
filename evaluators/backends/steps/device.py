"""The GPU, as the kernels of one open engine see it."""

import ctypes
import hashlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from cuda.bindings import driver as cu

from routetune.evaluators.backends import gpu, watch
from routetune.evaluators.backends.grid import STARTS_EARLY_FROM, Grid
from routetune.evaluators.backends.kernel_cache import KernelCache
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.kernels import nvrtc
from routetune.evaluators.kernels.base import BLOCK_THREADS, Argument, Launch, Place, in_turn

T = TypeVar("T")
_REPEATS, _REPLAYS = 4, 5
# Capturing a slow depthwise plan of cuDNN's has not ended in 20 s, so one run weeds those out.
_HOPELESS = 3


class Gpu(ExitStack):
    """The `Device` of kernels/base.py. Closing it frees what the calls share."""

    def __init__(self, device: str, cache: KernelCache) -> None:
        super().__init__()
        handle = gpu.use(device)
        self._capability = gpu.compute_capability(handle)
        self.multiprocessors = gpu.multiprocessors(handle)
        self._name = gpu.name_of(handle)
        self._cache = cache
        self._shared: dict[Hashable, Any] = {}

    def kernel(
        self,
        source: Path,
        name: str,
        threads: int,
        *arguments: Argument,
        block: int = BLOCK_THREADS,
        early: bool = False,
    ) -> Launch:
        function = self.shared((source, name), partial(self._function, source, name))
        grid = Grid(-(-threads // block), block, early and self._capability >= STARTS_EARLY_FROM)
        types = tuple(
            ctypes.c_float if isinstance(a, float) else ctypes.c_longlong for a in arguments
        )

        def launch(place: Place) -> None:
            values = tuple(a if isinstance(a, int | float) else place.address(a) for a in arguments)
            grid.launch(function, place.stream, values, types)

        return launch

    def shared(self, key: Hashable, make: Callable[[], AbstractContextManager[T]]) -> T:
        if key not in self._shared:
            self._shared[key] = self.enter_context(make())
            self.callback(self._shared.pop, key)
        found: T = self._shared[key]
        return found

    def remembered(self, key: object, make: Callable[[], bytes]) -> bytes:
        name = hashlib.sha256(repr((self._name, key)).encode()).hexdigest()
        if not self._cache.get(name):
            self._cache.put(name, make())
        return self._cache.get(name)

    def fastest(self, launches: Mapping[T, Launch], place: Place) -> T:
        if len(launches) == 1:
            return next(iter(launches))
        once, failures = {}, []
        for key, launch in launches.items():
            try:
                once[key] = time_ms(launch, place, in_a_graph=False)
            except RouteFailure as failure:
                failures.append(failure)
        if not once:
            raise failures[0]
        hopeful = (key for key, ms in once.items() if ms <= _HOPELESS * min(once.values()))
        return min(hopeful, key=lambda key: time_ms(launches[key], place))

    def compiling(self) -> AbstractContextManager[None]:
        return watch.off_the_gpu()

    @contextmanager
    def _function(self, source: Path, name: str) -> Iterator[Any]:
        def compile() -> bytes:
            with self.compiling():
                cubin, symbols = nvrtc.compiled(source, [name], self._capability)
            return msgspec.msgpack.encode((cubin, symbols[name]))

        texts = [path.read_text() for path in (source, *sorted(nvrtc.FOLDER.glob("*.cuh")))]
        cubin, symbol = msgspec.msgpack.decode(self.remembered((name, texts), compile))
        module = gpu.call(cu.cuModuleLoadData, cubin)
        yield gpu.call(cu.cuModuleGetFunction, module, symbol)
        gpu.call(cu.cuModuleUnload, module)


def time_ms(launch: Launch, place: Place, *, in_a_graph: bool = True) -> float:
    """The least time of one launch: other work on the GPU only ever adds to it."""
    gpu.call(cu.cuStreamSynchronize, place.stream)
    with closing(gpu.Stream()) as stream:
        apart = replace(place, stream=int(stream.handle))
        launch(apart)
        stream.wait()
        replay = in_a_graph and stream.capture(partial(in_turn(*[launch] * _REPEATS), apart))
        if not replay:
            return min(gpu.time_calls([(stream, partial(launch, apart))], 2).latencies_ms)
        return min(gpu.time_calls([(stream, replay)], _REPLAYS).latencies_ms) / _REPEATS
