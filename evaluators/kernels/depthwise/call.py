"""Launches depthwise.cu."""

from pathlib import Path
from typing import NamedTuple

import msgspec

from routetune.evaluators.kernels.base import Call, Device, Launch, Place
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("depthwise.cu")


class Tile(NamedTuple):
    """What one thread makes."""

    rows: int
    columns: int
    channels: int


TILES = (Tile(2, 4, 8), Tile(2, 4, 4))


class Depthwise(Call, frozen=True, kw_only=True):
    """activation(convolution of before(x) + bias + residual). All are dense.

    Images are [batch, height, width, channels], and the weight is [height, width, channels].
    """

    x: View
    before: str
    weight: View
    padding: tuple[int, ...]
    """Above and to the left."""
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    extent: tuple[int, ...]
    """The result's height and width."""
    bias: View | None
    residual: View | None
    activation: str
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        def choose() -> bytes:
            launches = {tile: self.in_tiles(tile, device) for tile in TILES}
            return msgspec.msgpack.encode(device.fastest(launches, place))

        key = SOURCE.name, self.x.shape, self.weight.shape, self.stride, self.dilation, self.before
        chosen = msgspec.msgpack.decode(device.remembered(key, choose), type=Tile)
        return self.in_tiles(chosen, device)

    def in_tiles(self, tile: Tile, device: Device) -> Launch:
        batch, *sizes, channels = self.x.shape
        outputs = min(tile.rows, self.extent[0]), tile.columns
        geometry = zip(self.weight.shape, self.stride, self.dilation, outputs, strict=False)
        axes = ", ".join("Axis<{}, {}, {}, {}>".format(*each) for each in geometry)
        name = f"depthwise<{axes}, {tile.channels // 2}, {self.before}, {self.activation}>"
        down, across = (-(-size // own) for size, own in zip(self.extent, outputs, strict=True))
        groups = channels // tile.channels
        tensors = self.x, self.weight, self.bias, self.residual, self.out
        numbers = batch, groups, *sizes, *self.extent, *self.padding
        threads = batch * down * across * groups
        return device.kernel(SOURCE, name, threads, *tensors, *numbers, early=True)
