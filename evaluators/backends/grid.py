"""Queues a kernel on a row of blocks."""

from dataclasses import dataclass
from typing import Any

from cuda.bindings import driver as cu

from routetune.evaluators.backends import gpu

STARTS_EARLY_FROM = 90
"""The least compute capability that has programmatic dependent launch."""


@dataclass(frozen=True)
class Grid:
    blocks: int
    block_threads: int
    starts_early: bool = False
    """Whether it may overlap the kernel before it, as kernels/early.cuh describes."""

    def launch(
        self, function: Any, stream: int, values: tuple[float, ...], types: tuple[Any, ...]
    ) -> None:
        """`types` are the parameters' types in ctypes."""
        config = cu.CUlaunchConfig()
        config.gridDimX, config.blockDimX = self.blocks, self.block_threads
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        config.hStream = stream
        if self.starts_early:
            early = cu.CUlaunchAttribute()
            early.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            early.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [early], 1
        gpu.call(cu.cuLaunchKernelEx, config, function, (values, types), 0)
