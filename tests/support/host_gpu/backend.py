"""The back end for whole sweeps on the GPU that the CPU plays."""

import os
from dataclasses import dataclass, replace
from functools import cache

import pytest

from routetune.evaluators.backends import gpu, probing
from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.evaluators.backends.trt.library import Library
from routetune.evaluators.kernels.packing import region as packing
from support import host_gpu


@dataclass(frozen=True)
class Played(TensorRT):
    """A worker that receives it plays a GPU from then on, on which a plan's products are slow."""

    product_s: float = 0.05

    def __reduce__(self):
        return _received, (os.getpid(), self.product_s)


BACKEND = Played("tensorrt-rtx", "cuda:0")


def install(monkeypatch, **traits):
    played = replace(BACKEND, **traits)
    monkeypatch.setattr(
        "routetune.evaluators.backends.candidates", lambda *request, **named: [played]
    )
    _describe_it(monkeypatch)


def _describe_it(monkeypatch):
    facts = {"hardware": "a CPU", "compute_capability": 90, "free_device_bytes": 1 << 34}
    monkeypatch.setattr(probing, "describe_device", lambda machine: replace(machine, **facts))
    monkeypatch.setattr(Library, "describe", lambda self, machine: replace(machine, version="1.4"))
    monkeypatch.setattr(gpu, "used_bytes", lambda device: 0)


def _received(sender, product_s):
    if sender != os.getpid():
        _play()
        host_gpu.plans.Engine.product_s = product_s
    return replace(BACKEND, product_s=product_s)


@cache
def _play():
    host_gpu.install(pytest.MonkeyPatch())
    _describe_it(pytest.MonkeyPatch())
    packing.MOST_TOKENS = 128
