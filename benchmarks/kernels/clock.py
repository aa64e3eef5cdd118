"""Times and checks launches. All work goes on one stream, which can be captured."""

import statistics

import torch

STREAM = torch.cuda.Stream()
torch.cuda.set_stream(STREAM)
torch.set_grad_enabled(False)
torch.backends.cudnn.allow_tf32 = False


def normal(*shape, scale=1.0):
    return (scale * torch.randn(shape, device="cuda")).half()


def error(output, reference):
    return float((output.float() - reference).norm() / reference.norm())


def times_us(launches, repeats=10, rounds=7):
    """The median time of each launch. Each is captured, and the graphs are replayed in turn."""
    graphs, events = {}, {name: [] for name in launches}
    for name, launch in launches.items():
        launch()
        graphs[name] = torch.cuda.CUDAGraph()
        graphs[name].capture_begin()
        for _ in range(repeats):
            launch()
        graphs[name].capture_end()
    for _ in range(rounds):
        for name, graph in graphs.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            graph.replay()  # So that the timed one is queued before the GPU is free.
            start.record()
            graph.replay()
            end.record()
            events[name].append((start, end))
    STREAM.synchronize()
    return {
        name: 1000 / repeats * statistics.median(start.elapsed_time(end) for start, end in pairs)
        for name, pairs in events.items()
    }


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
