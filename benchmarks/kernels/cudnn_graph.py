"""A cuDNN graph over PyTorch's tensors."""

import contextlib
import time
from functools import partial

import cudnn
import torch
from clock import STREAM, times_us

HANDLE = cudnn.create_handle()
cudnn.set_stream(handle=HANDLE, stream=STREAM.cuda_stream)
REFUSALS = cudnn.cudnnGraphNotSupportedError, RuntimeError


class Graph:
    """Tensors are numbered as they are declared, which is how a stored plan finds them again."""

    def __init__(self):
        fp32 = cudnn.data_type.FLOAT
        self.ops = cudnn.pygraph(intermediate_data_type=fp32, compute_data_type=fp32, handle=HANDLE)
        self._tensors = {}

    def input(self, tensor):
        number = self._number(tensor)
        return self.ops.tensor(list(tensor.shape), list(tensor.stride()), tensor.dtype, uid=number)

    def output(self, value, tensor):
        value.set_output(True).set_dim(list(tensor.shape)).set_stride(list(tensor.stride()))
        value.set_data_type(tensor.dtype).set_uid(self._number(tensor))

    def build(self):
        """Return what launches the heuristic's first plan."""
        self._list_plans()
        self.ops.check_support()
        self.ops.build_plans()
        return self._launcher(self.ops)

    def load(self, stored):
        """Return what launches a plan that `ops.serialize` gave."""
        ops = cudnn.pygraph(handle=HANDLE)
        ops.deserialize(HANDLE, list(stored))
        return self._launcher(ops)

    def fastest(self, most=8):
        """Return what launches the fastest of the first plans."""
        self._list_plans()
        self.ops.check_support()
        launches = {}
        for index in range(min(most, self.ops.get_execution_plan_count())):
            with contextlib.suppress(*REFUSALS):
                self.ops.build_plan_at_index(index)
                room = _workspace(self.ops.get_workspace_size_plan_at_index(index))
                execute = self.ops.execute_plan_at_index
                launches[index] = partial(execute, self._tensors, room, index, handle=HANDLE)
        # Slow plans are dropped first: capturing a depthwise one has not ended in 20 s.
        walls = {index: min(map(_wall_s, [launch] * 2)) for index, launch in launches.items()}
        launches = {n: launches[n] for n, wall in walls.items() if wall < 3 * min(walls.values())}
        times = times_us(launches, repeats=2, rounds=3)
        return launches[min(times, key=times.get)]

    def _number(self, tensor):
        self._tensors[len(self._tensors) + 1] = tensor
        return len(self._tensors)

    def _list_plans(self):
        self.ops.validate()
        self.ops.build_operation_graph()
        self.ops.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])

    def _launcher(self, ops):
        room = _workspace(ops.get_workspace_size())
        return partial(ops.execute, self._tensors, room, handle=HANDLE)


def _wall_s(launch):
    STREAM.synchronize()
    start = time.perf_counter()
    launch()
    STREAM.synchronize()
    return time.perf_counter() - start


def _workspace(size_bytes):
    return torch.empty(max(1, size_bytes), dtype=torch.uint8, device="cuda")
