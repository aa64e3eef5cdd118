"""The steps of the suite that run in one model's own process, which keeps what they open."""

import os
import shutil
import traceback
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from types import SimpleNamespace

import models
import psutil
from common import fresh, winner_of

from routetune.evaluators import backends, passes
from routetune.evaluators.backends import timing, watch
from routetune.evaluators.backends.interleaving import interleaved
from routetune.storage.folder import WorkFolder

WINDOW = timing.Window(warm_up_ms=10, timed_ms=20)

held = SimpleNamespace(network=None, inputs=None, reference=None, runners={}, memory={})


def export(name, folder):
    """Make the network, note its true fp32 output, and write its ONNX file if there is none."""
    import networks
    import torch
    from torch_baseline import gpu_lock

    torch.set_num_threads(2)
    held.network = network = networks.make(name)
    held.inputs = {key: value.cpu().numpy() for key, value in network.inputs.items()}
    with gpu_lock(exclusive=False), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        held.reference = network(*network.inputs.values()).cpu().numpy()
    if not (folder / f"{name}.onnx").exists():
        models.write(network, folder / f"{name}.onnx", dynamo=models.needs_dynamo(name))


def compile_with_torch():
    from torch_baseline import Compiled

    try:
        held.runners["torch.compile"] = Compiled(held.network)
    except Exception:  # Its column stays empty.
        traceback.print_exc()


def write_plain_fp16(source, target):
    import onnx_ir as ir

    from routetune.evaluators.model import normalize
    from routetune.evaluators.passes.precision import floats

    model = ir.load(source)
    normalize.standardize(model)
    floats.narrow(model, "fp16")
    ir.save(model, target)


def plain_fp16_passed(result):
    by_id = {trial["id"]: trial for trial in result["trials"]}
    plain = [trial for trial in result["trials"] if trial["route"] == {"precision": "fp16"}]
    return any(by_id.get(each["duplicate_of"], each)["status"] == "eligible" for each in plain)


def open_engines(name, folder, result):
    """Open the default route's engine, the winner's and, if it passed the gate, plain fp16's."""
    (backend,) = backends.candidates(result["backend"], result["machine"]["device"])
    store = WorkFolder.at(folder / f"suite-{name}").engines
    trials = {"default": result["trials"][0]}
    if result["winner"] is not None:
        trials["winner"] = winner_of(result)
    for kind, trial in trials.items():
        sha256 = trial["engine_sha256"]
        if store.has(sha256) and trial["latency_ms"]:
            hold(kind, backend, store.path(sha256), store.cache_path(sha256))
    if plain_fp16_passed(result):
        model, engine, kernels = (folder / f"{name}.fp16.{e}" for e in ("onnx", "plan", "kernels"))
        write_plain_fp16(folder / f"{name}.onnx", model)
        backend.build(model, {}, (), engine)
        timed = (trial for trial in result["trials"] if trial["latency_ms"])
        plain = [t for t in timed if not t["route"].keys() & passes.kernels().keys()]
        compiled = store.cache_path(
            min(plain, key=lambda t: t["latency_ms"]["median"])["engine_sha256"]
        )
        if compiled.exists():  # Most of its kernels are the same.
            shutil.copyfile(compiled, kernels)
        hold("fp16", backend, engine, kernels)
        model.unlink()
    if "torch.compile" in held.runners:
        held.runners["torch.compile"].bind(held.inputs)


def hold(kind, backend, engine, kernels):
    from torch_baseline import gpu_lock

    held.runners[kind] = backend.open(engine, {}, kernels)
    with gpu_lock(exclusive=False):
        held.runners[kind].bind(held.inputs)
    if kind != "default":
        try:
            held.memory[kind] = fresh(device_bytes, backend, engine, kernels, held.inputs)
        except Exception:  # Its column stays empty.
            traceback.print_exc()


def device_bytes(backend, engine, kernels, inputs):
    """What a new process holds on the GPU to run the engine: all of it, and less CUDA's own."""
    import pynvml

    def used():
        processes = pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
        return sum(each.usedGpuMemory for each in processes if each.pid == os.getpid())

    backend.probe()
    pynvml.nvmlInit()
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid := backend.describe().gpu_uuid)
    before = used()
    runner = backend.open(engine, {}, kernels)
    with watch.gpu_lock(uuid, exclusive=False):
        runner.infer_as_timed(inputs)
    return {"process": used(), "engine": used() - before}


def describe():
    """Return each contender's loss, the engines' memory, and what the peer spends its time on."""
    from torch_baseline import gpu_lock

    from routetune.evaluators.gate.metrics import Metric

    runners, peer = held.runners, held.runners.get("torch.compile")
    with gpu_lock(exclusive=False):
        outputs = {
            kind: runner.infer_as_timed(held.inputs)["output"] for kind, runner in runners.items()
        }
        kernels = peer and peer.slowest_kernels()
    losses = {kind: Metric("rel").loss(each, held.reference) for kind, each in outputs.items()}
    return {"losses": losses, "memory": held.memory, "peer": kernels}


@contextmanager
def paused(suite_pid):
    """The GPU's lock does not stop a sweep from loading an engine, which swells others' times."""
    others = [p for p in psutil.Process(suite_pid).children(recursive=True) if p.pid != os.getpid()]
    with ExitStack() as resuming:
        for process in others:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                resuming.callback(resume, process)
        yield


def resume(process):
    with suppress(psutil.NoSuchProcess):
        process.resume()


def measure(rounds, suite_pid):
    """Return each contender's median in every round."""
    from torch_baseline import gpu_lock

    calls = {
        kind: partial(timing.measure_between_others, runner, WINDOW)
        for kind, runner in held.runners.items()
    }
    with gpu_lock(exclusive=True), paused(suite_pid):
        timings = interleaved(calls, rounds)
    return {"medians": {kind: [t.median_ms for t in own] for kind, own in timings.items()}}
