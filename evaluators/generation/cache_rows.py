"""A cache on a device whose rows each begin at the first slot."""

from dataclasses import replace

from routetune.evaluators.backends.arena import Arena, merged, row_of
from routetune.evaluators.backends.resident import DeviceTensor, Memory, StridedCopy
from routetune.evaluators.generation.device_calls import Cache
from routetune.evaluators.model.static_cache import StaticCache
from routetune.evaluators.model.steps import Steps


class CacheRows:
    """The keys and values of all layers, in one allocation."""

    def __init__(self, memory: Memory, model: Steps, form: StaticCache) -> None:
        self.tensors: Cache = {}
        self.rows = 0
        self._memory = memory
        self._model = model
        self._form = form
        self._arena = Arena(memory)

    def clear(self, rows: int) -> None:
        """Make it so many rows of zeros. A mask does not hide a NaN that a request left."""
        if rows != self.rows:
            self.rows = 0
            shapes = self._model.cache_shapes(rows, 0)
            layout = {
                name: (self._form.shape(name, shapes[name], 0), dtype)
                for name, dtype in self._form.dtypes.items()
            }
            self.tensors = self._arena.place(layout)
            self.rows = rows
        self._arena.zero()

    def first(self, rows: int) -> Cache:
        """Its first rows, as a batch."""
        return {n: replace(each, shape=(rows, *each.shape[1:])) for n, each in self.tensors.items()}

    def copy_row(self, row: int, source: "CacheRows", source_row: int) -> None:
        """Replace a row by one of this cache or of another."""
        pairs = [(target, source.tensors[name]) for name, target in self.tensors.items()]
        copies = [_whole_row(target, row, given, source_row) for target, given in pairs]
        for copy in merged(copies):
            self._memory.copy(copy)

    def free(self) -> None:
        """Give its memory back."""
        self.rows = 0
        self._arena.free()


def _whole_row(
    target: DeviceTensor, row: int, source: DeviceTensor, source_row: int
) -> StridedCopy:
    """Its strides lead to the next layer, so that all layers merge into one copy."""
    into, out_of = row_of(target, row), row_of(source, source_row)
    return StridedCopy(
        into.address, target.size_bytes, out_of.address, source.size_bytes, into.size_bytes, 1
    )
