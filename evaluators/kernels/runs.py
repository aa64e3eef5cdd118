"""The sizes of a launch that shares out images as runs.cuh does."""

from routetune.evaluators.kernels.base import LANES, PER_THREAD

_RUN_PIXELS, _WORDS = 128, 4


def count(pixels: int) -> int:
    """The runs in one image."""
    return -(-pixels // _RUN_PIXELS)


def threads(batch: int, pixels: int, channels: int) -> int:
    return LANES * batch * count(pixels) * -(-channels // (_WORDS * PER_THREAD))
