"""What an error is relative to: the scale of an output, of each channel and of each row."""

from dataclasses import dataclass

import numpy as np

from routetune.evaluators.gate.auto.table import Moments
from routetune.evaluators.model.tensors import Array

# A spread this far under the mean is fp32's rounding of a constant.
_CONSTANT = 1e-5
# An offset counts in full up to so many times the spread: of the output, and of one channel.
_OUTPUT_OFFSET = 2
_CHANNEL_OFFSET = 10


@dataclass(frozen=True)
class Scales:
    """An output's scales, once the offset that all its values share is taken away."""

    offset: float
    whole: float
    centres: Array
    """What each channel's values are measured from."""
    channels: Array
    are_probabilities: bool

    @classmethod
    def of(cls, moments: Moments) -> "Scales":
        """Work them out from the reference alone."""
        are_probabilities = bool(moments.are_probabilities[moments.values > 0].all())
        offset = _shared_offset(moments, are_probabilities)
        shifted = moments._replace(mean=moments.mean - offset)
        whole = shifted.average(shifted.size**2) ** 0.5
        if not whole:
            return cls(0.0, 0.0, np.zeros_like(moments.mean), moments.size, are_probabilities)
        own_offsets, channels = _channel_scales(shifted, whole)
        if not offset:
            channels = _with_probabilities(channels, moments, whole)
        return cls(offset, whole, offset + own_offsets, channels, are_probabilities)

    @property
    def disparity(self) -> float:
        """How many times larger the largest channel's scale is than the smallest's."""
        return float(self.channels.max() / self.channels.min()) if self.whole else 1.0


def own_scale(size: Array, usual: float, nonzero: Array, one_signed: Array, peers: int) -> Array:
    """The scale of each of several channels or rows, given its size and that of all together.

    One that is smaller than usual gets some of the benefit of the doubt. Among many, a few values
    may all be small by chance. And in the tail of a sigmoid or a GELU, where all values have one
    sign, a value's relative error grows with its logarithm.
    """
    by_chance = (100.0 * peers) ** (1 / np.maximum(nonzero, 1))
    in_tail = np.where(one_signed, np.log(usual / np.maximum(size, 1e-300)), 0)
    widened = np.minimum(usual, size * by_chance * np.maximum(2, in_tail))
    return np.where(size > 0, np.maximum(size, widened), usual)


def _telling(mean: Array, knee: Array) -> Array:
    """The part of an offset that counts as size: all up to the knee, and ever less beyond it."""
    part: Array = mean * np.minimum(1, (knee / np.maximum(np.abs(mean), 1e-300))) ** 2
    return part


def _shared_offset(moments: Moments, are_probabilities: bool) -> float:
    mean, spread = moments.overall()
    if spread <= _CONSTANT * abs(mean):
        return 0.0
    # A few values may be close by chance, and a probability means something by itself.
    least_share = max(2.0 ** (1 - moments.values.sum()), 0.1 if are_probabilities else 0)
    telling = float(_telling(np.array(mean), np.array(_OUTPUT_OFFSET * spread)))
    return float(mean - max(telling, least_share * mean, key=abs))


def _channel_scales(moments: Moments, whole: float) -> tuple[Array, Array]:
    """Each channel's own idle offset, and its scale without that."""
    size, spread = moments.size, np.sqrt(moments.variance)
    moving = spread > _CONSTANT * size
    offsets = np.zeros_like(size)
    if moving.any():
        # Where channels are mostly bias, one whose bias happens to be small rounds as the rest do.
        expected = spread * np.median(size[moving] / spread[moving])
        by_chance = 100.0 ** (1 / np.maximum(moments.values - 1, 1))
        knee = _CHANNEL_OFFSET * np.maximum(expected * by_chance, np.median(size[size > 0]))
        offsets = np.where(moving, moments.mean - _telling(moments.mean, knee), 0)
        size = np.hypot(moments.mean - offsets, spread)
        size = np.maximum(size, np.minimum(expected, whole))
    one_signed = (moments.low >= 0) | (moments.high <= 0)
    return offsets, own_scale(size, whole, moments.nonzero, one_signed, len(size))


def _with_probabilities(channels: Array, moments: Moments, whole: float) -> Array:
    """Probabilities share one scale: a class that is never likely needs no digits of its own."""
    chosen = moments.are_probabilities & (moments.nonzero > 0)
    if not chosen.any():
        return channels
    shared = float(np.sqrt(np.mean(moments.size[chosen] ** 2)))
    # The relative error of a small probability is the error of its logit, which grows with it.
    shared = min(whole, shared * max(1, -np.log(shared)))
    scales = np.maximum(channels, shared)
    if whole > 20 and chosen.mean() >= 0.1:  # So many are not that small by chance.
        scales = np.maximum(moments.size, shared)
    return np.where(chosen, scales, channels)
