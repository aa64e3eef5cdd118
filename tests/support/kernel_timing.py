"""The scripted back end with full TensorRT's ways: a GPU to lock, and timing caches."""

import os
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

import portalocker

from routetune.evaluators.backends import watch
from routetune.evaluators.backends.trt.features import DEPLOYMENT_KNOBS
from routetune.workers.executor import job
from support.scripted import Scripted

GPU = f"test-{os.getpid()}"
_VARIANCE = {"2": 1.02, "3": 0.97, "4": 1.01}


@dataclass(frozen=True)
class TimesKernels(Scripted):
    """It lists each build's timing cache in `caches.txt` in the working folder."""

    gpu_uuid: str = GPU
    builds_in_parallel = False

    def probe(self):
        return replace(Scripted("cpu").describe(), gpu_uuid=self.gpu_uuid)

    def knobs(self, machine):
        own = super().knobs(machine)
        (again,) = [knob for knob in DEPLOYMENT_KNOBS if knob.name == "rebuild"]
        return replace(own, knobs={**own.knobs, again.name: again})

    def open(self, engine, options, cache):
        """An engine's mark, its last byte, tells which build it is of."""
        chance = _VARIANCE.get(chr(engine.read_bytes()[-1]), 1)
        micros = round(int(options.get("micros", 1000)) * chance)
        return super().open(engine, {**options, "micros": str(micros)}, cache)

    def build(self, model, options, profile, engine):
        assert is_locked(self.gpu_uuid)
        if cache := options.get("own_timing_cache"):
            Path(cache).write_text("times")
            with Path("caches.txt").open("a") as file:
                file.write(cache + "\n")
        super().build(model, {"mark": options.get("rebuild", "0"), **options}, profile, engine)


@job("holding the GPU")
def take_the_gpu(gpu_uuid, hold_s=0):
    with watch.gpu_lock(gpu_uuid, exclusive=True):
        time.sleep(hold_s)
    return "done"


def is_locked(gpu_uuid):
    with Path(tempfile.gettempdir(), f"routetune-{os.getuid()}-{gpu_uuid}.lock").open() as file:
        try:
            portalocker.lock(file, portalocker.LOCK_SH | portalocker.LOCK_NB)
        except portalocker.AlreadyLocked:
            return True
    return False


def caches_used():
    return list(map(Path, Path("caches.txt").read_text().splitlines()))
