"""ONNX Runtime on the CPU, with knobs that make it crash, hang or report chosen times."""

import errno
import os
import signal
import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from routetune.evaluators.backends.ort.backend import OnnxRuntime
from routetune.evaluators.backends.results import Timing
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.tasks.base import Task
from routetune.evaluators.tasks.generate.decoder_only import DecoderOnly
from routetune.routes.knobs import Knob, Stage

FAULTS = ("none", "segfault", "hang", "oom", "exit", "refuse", "bug", "disk_full")
KNOBS = (
    Knob("build_fault", Stage.BUILD, "none", FAULTS),
    Knob("gate_fault", Stage.RUN, "none", FAULTS),
    Knob("timing_fault", Stage.RUN, "none", FAULTS),
    Knob("mark", Stage.BUILD, "0", (), "Makes the engine's bytes differ", integers=range(1000)),
    Knob("inert", Stage.BUILD, "off", ("off", "on")),
    Knob("micros", Stage.RUN, "1000", (), "The time that a call reports", integers=range(1, 10**6)),
    Knob("second", Stage.RUN, "1", (), "A factor on later profiles' times", integers=range(1, 99)),
    Knob("delay", Stage.RUN, "0", (), "Milliseconds that only `infer` takes", integers=range(99)),
    Knob("flip", Stage.RUN, "off", ("off", "on"), "Negates outputs"),
    Knob("error", Stage.RUN, "0", (), "Scales outputs, in thousandths", integers=range(1000)),
)


def suffer(fault):
    if fault == "segfault":
        os.kill(os.getpid(), signal.SIGSEGV)
    if fault == "oom":
        os.kill(os.getpid(), signal.SIGKILL)
    if fault == "exit":
        os._exit(7)
    if fault == "hang":
        Path("hanging").write_text(str(os.getpid()))
        time.sleep(600)
    if fault == "refuse":
        raise RouteFailure("the runtime said no")
    if fault == "bug":
        raise ZeroDivisionError("a bug of ours")
    if fault == "disk_full" and not Path("freed").exists():
        raise OSError(errno.ENOSPC, "No space left on device")


@dataclass(frozen=True)
class Scripted(OnnxRuntime):
    """It lists each build in `builds.txt` in the working folder."""

    def knobs(self, machine):
        own = super().knobs(machine)
        return replace(own, knobs={**own.knobs, **{knob.name: knob for knob in KNOBS}})

    def build(self, model, options, profile, engine):
        with Path("builds.txt").open("a") as file:
            file.write(options.get("mark", "0") + "\n")
        suffer(options.get("build_fault"))
        super().build(model, options, profile, engine)
        with engine.open("ab") as file:  # Field 6 of a model is its doc string.
            file.write(b"\x32\x03" + options.get("mark", "0").zfill(3).encode())

    def open(self, engine, options, cache):
        DecoderOnly.bind, DecoderOnly.time = Task.bind, Task.time  # In this worker, times are ours.
        return _Runner(super().open(engine, options, cache), options)


@dataclass(frozen=True)
class BuildsNothing(Scripted):
    """Stands in for a TensorRT that lacks one of the model's operators."""

    name = "tensorrt-rtx"

    def build(self, *arguments):
        raise RouteFailure("it has no NonZero")


class _Runner(Runner):
    def __init__(self, real, options):
        self.real, self.options, self.notes = real, options, []
        self.profile = 0

    def close(self):
        self.real.close()

    def resident(self):
        return self.real.resident()

    def bind(self, inputs, profile=0):
        self.real.bind(inputs)
        self.profile = profile

    def infer(self, inputs, profile=0):
        suffer(self.options.get("gate_fault"))
        time.sleep(int(self.options.get("delay", 0)) / 1000)
        scale = np.float32(1 + int(self.options.get("error", 0)) / 1000)
        scale *= -1 if "flip" in self.options else 1
        return {name: value * scale for name, value in self.real.infer(inputs).items()}

    def time(self, calls):
        suffer(self.options.get("timing_fault"))
        each_ms = int(self.options.get("micros", 1000)) / 1000
        each_ms *= int(self.options.get("second", 1)) if self.profile else 1
        each_ms /= 2 if self.options.get("threads") == "3" else 1
        return Timing([each_ms] * calls, each_ms * calls)


def install(setattr=setattr):
    from routetune.evaluators import backends

    setattr(backends, "candidates", lambda *request: [Scripted("cpu")])


def builds():
    return Path("builds.txt").read_text().split()


if __name__ == "__main__":
    from routetune.cli import main
    from support import scripted  # Workers find its classes under that name, not under __main__.

    scripted.install()
    main()
