"""`torch.compile` at its usual best, behind the part of a runner's interface that timing uses."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import torch
import torch._inductor.config
import transformers.masking_utils

from routetune.evaluators.backends import watch
from routetune.evaluators.backends.results import Timing

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def gpu_lock(*, exclusive):
    """The lock that sweeps take on the first GPU."""
    return watch.gpu_lock(f"GPU-{torch.cuda.get_device_properties(0).uuid}", exclusive=exclusive)


def channels_last(tensor):
    layout = CHANNELS_LAST.get(tensor.dim(), torch.contiguous_format)
    return tensor.contiguous(memory_format=layout)


class Compiled:
    """The network in half precision, channels last and frozen, replayed as one CUDA graph.

    Like the engines, it takes and returns plain fp32 tensors. It uses the network up.
    """

    def __init__(self, network):
        # As an option of `torch.compile`, it would come too late to make the weights constants.
        torch._inductor.config.freezing = True
        torch._inductor.config.compile_threads = 1  # Or each model starts a process a core.
        # Given no mask, Transformers makes one as it is traced, which halves attention's speed.
        transformers.masking_utils.is_tracing = lambda tensor=None: tensor is not None
        network.half()
        for parameter in network.parameters():
            parameter.data = channels_last(parameter.data)

        def forward(*values):
            halves = [channels_last(v.half()) if v.is_floating_point() else v for v in values]
            return network(*halves).float().contiguous()

        self.inputs = network.inputs
        self.compiled = torch.compile(forward)
        self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        torch.backends.cudnn.benchmark = False
        with torch.no_grad(), ExitStack() as locked:
            # The first call times Triton's kernels to choose them, which must not disturb a sweep.
            @torch._dynamo.on_compile_end
            def take_the_gpu(*_):
                torch._dynamo.callback_handler.remove_end_callback(take_the_gpu)
                locked.enter_context(gpu_lock(exclusive=False))

            self.compiled(*self.inputs.values())
            torch.cuda.synchronize()
        torch.backends.cudnn.benchmark = True
        # cuDNN times each algorithm just once, so it needs an idle GPU. A new thread chooses anew.
        with gpu_lock(exclusive=True), ThreadPoolExecutor(1) as thread:
            thread.submit(self._capture).result()

    def _capture(self):
        with torch.no_grad(), torch.cuda.stream(self.stream):
            for _ in range(3):
                self.compiled(*self.inputs.values())
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.output = self.compiled(*self.inputs.values())

    def slowest_kernels(self, count=6):
        """Their names and µs, which show a peer that is on a slow path."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            self.time(1)
        us = Counter()
        for event in profile.events():
            us[event.name[:100]] += event.device_time
        return us.most_common(count)

    def bind(self, inputs):
        for name, value in inputs.items():
            self.inputs[name].copy_(torch.from_numpy(value))

    def infer_as_timed(self, inputs):
        self.bind(inputs)
        self.graph.replay()
        return {"output": self.output.cpu().numpy()}

    def time(self, calls):
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(calls)]
        for start, end in pairs:
            start.record()
            self.graph.replay()
            end.record()
        torch.cuda.synchronize()
        latencies_ms = [start.elapsed_time(end) for start, end in pairs]
        return Timing(latencies_ms, pairs[0][0].elapsed_time(pairs[-1][1]))
