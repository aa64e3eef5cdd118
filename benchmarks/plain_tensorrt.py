"""Time a plan with plain TensorRT-RTX and PyTorch, and nothing of routetune. Prints median ms."""

import statistics
import sys
import time
from pathlib import Path

import tensorrt_rtx as trt
import torch

runtime = trt.Runtime(trt.Logger(trt.Logger.ERROR))
engine = runtime.deserialize_cuda_engine(Path(sys.argv[1]).read_bytes())
context, tensors = engine.create_execution_context(), []
for name in map(engine.get_tensor_name, range(engine.num_io_tensors)):
    shape = tuple(engine.get_tensor_shape(name))
    if engine.get_tensor_dtype(name) == trt.DataType.FLOAT:
        tensors.append(torch.randn(shape, device="cuda"))
    else:  # A mask of ones, or token ids
        low, high = (1, 2) if "mask" in name else (0, 30000)
        tensors.append(torch.randint(low, high, shape, device="cuda"))
    context.set_tensor_address(name, tensors[-1].data_ptr())

stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
torch.cuda.synchronize()
context.execute_async_v3(stream.cuda_stream)
with torch.cuda.graph(graph, stream=stream):
    context.execute_async_v3(stream.cuda_stream)


def median_ms(seconds):
    times, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        pairs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(20)]
        for before, after in pairs:
            before.record()
            graph.replay()
            after.record()
        torch.cuda.synchronize()
        times += [before.elapsed_time(after) for before, after in pairs]
    return statistics.median(times)


median_ms(0.2)
print(median_ms(1.5))
