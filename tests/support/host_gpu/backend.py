"""The back end for whole sweeps on the GPU that the CPU plays."""

import os
from dataclasses import dataclass, replace
from functools import cache

import pytest

from routetune.evaluators.backends import gpu, probing
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.backends.trt.library import Library
from support import host_gpu


@dataclass(frozen=True)
class Played(TensorRT):
    """A worker that receives it plays a GPU from then on, on which a plan's products are slow."""

    def __reduce__(self):
        return _received, (os.getpid(),)


BACKEND = Played("tensorrt-rtx", "cuda:0")


def install(monkeypatch):
    monkeypatch.setattr(
        "routetune.evaluators.backends.candidates", lambda *request, **named: [BACKEND]
    )
    _describe_it(monkeypatch)


def _describe_it(monkeypatch):
    facts = {"hardware": "a CPU", "compute_capability": 90, "free_device_bytes": 1 << 34}
    monkeypatch.setattr(probing, "describe_device", lambda machine: replace(machine, **facts))
    monkeypatch.setattr(Library, "describe", lambda self, machine: replace(machine, version="1.4"))
    monkeypatch.setattr(gpu, "used_bytes", lambda device: 0)


def _received(sender):
    if sender != os.getpid():
        _play()
    return BACKEND


@cache
def _play():
    host_gpu.install(pytest.MonkeyPatch())
    _describe_it(pytest.MonkeyPatch())
    host_gpu.plans.Engine.product_s = 0.05
