"""How much of a sweep this machine can do at once."""

from dataclasses import dataclass
from typing import Self

from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.model.shape_checks import memory_bytes
from routetune.evaluators.model.specs import ModelInfo

_GIB = 1 << 30
# Even one worker builds this many before timing them, so that there is a race to run.
_SMALLEST_BATCH = 8
# Trying three sets at once halves the steps of a bisection, for half as many builds again.
_REPAIR_WIDTH = 3
# Each trial of a batch has a rewritten model and an engine on disk, both about the model's size.
_LARGE_ENGINES_ON_A_GPU = 4


@dataclass(frozen=True)
class Capacity:
    """Limits that follow from the cores, the free memory and the model's size."""

    jobs: int
    """Workers for each device."""
    open_engines: int
    """How many may be open at once. Running out anyway costs only a retry."""
    keeps_best_open: bool
    rewritten_models: int
    """How many stay in the scratch folder between batches."""
    repair_width: int
    contenders: int
    """How many engines the one process of a round may hold."""

    @classmethod
    def of(cls, backend: Backend, machine: Machine, model: ModelInfo, jobs: int | None) -> Self:
        """`jobs` is the user's own number of workers, if they gave one."""
        host_bytes = _free_host_bytes()
        device_bytes = machine.free_device_bytes or host_bytes
        open_engines = max(1, device_bytes // (_GIB + 2 * model.size_bytes))
        if model.is_large and machine.device == "cpu":
            open_engines = 1  # Then the peak of memory stays within three times the weights.
        elif model.is_large:
            open_engines = min(open_engines, _LARGE_ENGINES_ON_A_GPU)
        # A worker holds several copies of the weights as it rewrites or builds.
        by_memory = host_bytes // (_GIB // 2 + 6 * model.size_bytes)
        jobs = jobs or max(1, min(machine.cores, by_memory, open_engines))
        has_room_to_widen = jobs >= _REPAIR_WIDTH and backend.builds_in_parallel
        in_one_process = (host_bytes - _GIB) // (_GIB // 8 + 2 * model.size_bytes)
        return cls(
            jobs,
            open_engines,
            keeps_best_open=not model.is_large or open_engines > 1,
            rewritten_models=1 if model.is_large else max(_SMALLEST_BATCH, jobs),
            repair_width=_REPAIR_WIDTH if has_room_to_widen else 1,
            contenders=in_one_process if machine.device == "cpu" else open_engines,
        )

    @property
    def batch_size(self) -> int:
        """How many trials each device builds before it times them."""
        return min(self.open_engines, max(_SMALLEST_BATCH, 2 * self.jobs))


def _free_host_bytes() -> int:
    import psutil

    return min(int(psutil.virtual_memory().available), memory_bytes())
