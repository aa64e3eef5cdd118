"""A decoder's calls on a device: their inputs, their logits, and the choice of tokens there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.backends.arena import Arena, row_of
from routetune.evaluators.backends.resident import DeviceTensor, Launch, Resident, StridedCopy
from routetune.evaluators.generation.request import Request
from routetune.evaluators.generation.sampling import Drawer
from routetune.evaluators.kernels.draw import DRAW_NUMBERS
from routetune.evaluators.model.steps import DECODE, IDS, PREFILL, Steps
from routetune.evaluators.model.tensors import Array, Tensors

Cache = dict[str, DeviceTensor]
"""By the names of the past inputs."""
Rows = Mapping[Request, int]

_DRAWS, _WANTED = "routetune/draws", "routetune/wanted"


@dataclass(frozen=True)
class _Step:
    """The tensors of a step of one shape, and what runs it."""

    inputs: dict[str, DeviceTensor]
    logits: DeviceTensor
    launch: Launch


class DeviceCalls:
    """Runs prefills and steps on a resident engine, for whichever batch holds the cache."""

    def __init__(self, resident: Resident, model: Steps) -> None:
        self._resident = resident
        self._memory = resident.memory
        self._model = model
        self._arenas = {role: Arena(self._memory) for role in ("prompt", "inputs", "logits")}
        self._step: _Step | None = None

    def call(
        self,
        values: Tensors,
        past: Cache,
        present: Cache,
        kept: int,
        wanted: Sequence[int],
        profile: int = PREFILL,
    ) -> Callable[[], list[Array]]:
        """Start one call, with `kept` logits a row. Return what waits for those `wanted`."""
        decoder, rows = self._model.decoder, len(values[IDS])
        dtype = np.dtype(decoder.logits_dtype)
        layout = {name: (value.shape, value.dtype) for name, value in values.items()}
        layout[decoder.logits] = (rows, kept, decoder.vocabulary), dtype
        layout[_WANTED] = (len(wanted), decoder.vocabulary), dtype
        tensors = self._arenas["prompt"].place(layout)
        gathered = tensors.pop(_WANTED)
        self._write(tensors, values)
        self._resident.bind(tensors | past | self._as_outputs(present), values, profile)()
        size_bytes = decoder.vocabulary * dtype.itemsize
        for row, position in enumerate(wanted):
            source = tensors[decoder.logits].address + (row * kept + position) * size_bytes
            self._memory.copy(
                StridedCopy(row_of(gathered, row).address, 0, source, 0, size_bytes, 1)
            )
        read = self._memory.read(gathered)
        return lambda: list(read())

    def bind_step(
        self, values: Tensors, past: Cache, present: Cache, then: Launch | None = None
    ) -> None:
        """Make ready for steps at the shapes of these inputs. The engine runs once on them."""
        decoder, count = self._model.decoder, len(values[IDS])
        # The ids come first, so that a write of the others leaves them be.
        layout = {name: (values[name].shape, values[name].dtype) for name in (IDS, *values)}
        layout[_DRAWS] = (count, DRAW_NUMBERS), np.dtype(np.float32)
        inputs = self._arenas["inputs"].place(layout)
        self._write(inputs, values)
        shape = count, 1, decoder.vocabulary
        outputs = self._arenas["logits"].place({decoder.logits: (shape, decoder.logits_dtype)})

        def choose() -> None:
            if then:
                then()
            self._memory.argmax(outputs[decoder.logits], inputs[IDS])

        tensors = inputs | past | outputs | self._as_outputs(present)
        launch = self._resident.bind(tensors, values, DECODE, choose)
        self._step = _Step(inputs, outputs[decoder.logits], launch)

    def start_step(self, rows: Rows, values: Tensors) -> Callable[[], list[int]]:
        """Queue a step of these requests. Return what waits for their tokens, in their order."""
        step, memory = self._step, self._memory
        assert step is not None
        places = list(rows.values())
        if any(each.cached == len(each.tokens) for each in rows):
            values = {name: value for name, value in values.items() if name != IDS}
        is_on_device = chooses_on_device(list(rows))
        is_drawn = is_on_device and any(each.sampler for each in rows)
        if is_drawn:
            values = values | {_DRAWS: _draws(rows, step.logits.shape[0])}
        self._write(step.inputs, values)
        step.launch()
        if is_drawn:
            memory.draw(step.logits, step.inputs[_DRAWS], step.inputs[IDS])
        if is_on_device:
            read_ids = memory.read(step.inputs[IDS])
            return lambda: list(read_ids()[places, 0].tolist())
        read_logits, requests = memory.read(step.logits), list(rows)
        return lambda: list(map(Request.choose, requests, read_logits()[places, 0]))

    def close(self) -> None:
        """Free its tensors and the resident engine. The cache must have been freed."""
        for arena in self._arenas.values():
            arena.free()
        self._resident.close()

    def _as_outputs(self, cache: Cache) -> dict[str, DeviceTensor]:
        return {present: cache[past] for past, present in self._model.decoder.cache.items()}

    def _write(self, tensors: dict[str, DeviceTensor], values: Tensors) -> None:
        """Write neighbouring tensors in one copy."""
        start = min(tensors[name].address for name in values)
        end = max(tensors[name].address + value.nbytes for name, value in values.items())
        staged = np.zeros(end - start, np.uint8)
        for name, value in values.items():
            offset = tensors[name].address - start
            np.ndarray(value.shape, value.dtype, staged.data, offset)[...] = value
        self._memory.write(start, staged)


def prompt_ids(requests: Sequence[Request], rows: int, length: int) -> Array:
    """Each request's first `cached` tokens, padded on the right, and then rows of padding."""
    ids = np.zeros((rows, length), np.int64)
    for row, request in enumerate(requests):
        ids[row, : request.cached] = request.tokens[: request.cached]
    return ids


def next_tokens(rows: Rows, count: int) -> tuple[Array, list[int]]:
    """Each row's token to feed, and how many it has cached. Both are zero in an idle row.

    A token that has not been read yet is zero too. The last step left it on the device.
    """
    ids = np.zeros((count, 1), np.int64)
    cached = [0] * count
    for request, row in rows.items():
        cached[row] = request.cached
        if request.cached < len(request.tokens):
            ids[row] = request.tokens[request.cached]
    return ids, cached


def chooses_on_device(requests: Sequence[Request]) -> bool:
    """Whether none has a sampler that must see the logits."""
    return all(each.sampler is None or isinstance(each.sampler, Drawer) for each in requests)


def _draws(rows: Rows, count: int) -> Array:
    """No number is drawn for a token that the prompt gives."""
    table = np.zeros((count, DRAW_NUMBERS), np.float32)
    for request, row in rows.items():
        if isinstance(request.sampler, Drawer) and request.cached + 1 >= len(request.tokens):
            table[row] = request.sampler.next_draw()
    return table
