"""A decoder's calls on a device: their inputs, their logits, and the choice of tokens there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from routetune.evaluators.backends.arena import Arena, row_of
from routetune.evaluators.backends.resident import DeviceTensor, Launch, Resident, StridedCopy
from routetune.evaluators.generation import choosing
from routetune.evaluators.generation.request import Request
from routetune.evaluators.model.steps import DECODE, IDS, PREFILL, Steps
from routetune.evaluators.model.tensors import Array, Tensors

Cache = dict[str, DeviceTensor]
"""By the names of the past inputs."""
Rows = Mapping[Request, int]

_SETTINGS, _WANTED = "routetune/settings", "routetune/wanted"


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
        self._sampler = choosing.DeviceSampler(
            self._memory, model.decoder.vocabulary, max(model.min_rows, model.max_rows)
        )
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
        written = {IDS: values[IDS]} | values | {_SETTINGS: np.zeros(count, choosing.SETTINGS)}
        inputs = self._arenas["inputs"].place({n: (v.shape, v.dtype) for n, v in written.items()})
        self._write(inputs, written)
        shape = count, 1, decoder.vocabulary
        outputs = self._arenas["logits"].place({decoder.logits: (shape, decoder.logits_dtype)})
        draw = self._sampler.bind(outputs[decoder.logits], inputs[_SETTINGS], inputs[IDS])

        def choose() -> None:
            if then:
                then()
            draw()

        tensors = inputs | past | outputs | self._as_outputs(present)
        launch = self._resident.bind(tensors, values, DECODE, choose)
        self._step = _Step(inputs, outputs[decoder.logits], launch)

    def start_step(self, rows: Rows, values: Tensors) -> Callable[[], list[int]]:
        """Queue a step of these requests. Return what waits for their tokens, in their order."""
        step, memory = self._step, self._memory
        assert step is not None
        if any(each.cached == len(each.tokens) for each in rows):
            values = {name: value for name, value in values.items() if name != IDS}
        # No number is drawn for a token that the prompt gives.
        chosen = {
            each: (row, each.cached + 1)
            for each, row in rows.items()
            if choosing.chooses_on_device(each) and each.cached + 1 >= len(each.tokens)
        }
        settings = self._sampler.settings(chosen, step.logits.shape[0])
        self._write(step.inputs, values | {_SETTINGS: settings})
        step.launch()
        read_ids = memory.read(step.inputs[IDS])
        if chooses_on_device(list(rows)):
            return lambda: list(read_ids()[list(rows.values()), 0].tolist())
        read_logits = memory.read(step.logits)

        def wait() -> list[int]:
            ids, logits = read_ids()[:, 0].tolist(), read_logits()[:, 0]
            return [
                ids[n] if each in chosen else each.choose(logits[n]) for each, n in rows.items()
            ]

        return wait

    def close(self) -> None:
        """Free its tensors and the resident engine. The cache must have been freed."""
        for arena in self._arenas.values():
            arena.free()
        self._sampler.close()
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
    return all(map(choosing.chooses_on_device, requests))
