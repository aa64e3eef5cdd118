"""Launches one product for all of a layer's inputs, and then step.cu for each step."""

from pathlib import Path

from routetune.evaluators.kernels.base import LANES, Call, Device, Launch, Place, in_turn
from routetune.evaluators.kernels.products.call import Product
from routetune.evaluators.kernels.views import View

SOURCE = Path(__file__).with_name("step.cu")
GATES = 4
_TILE, _SHARE = 8, 128


class Recurrent(Call, frozen=True, kw_only=True):
    """An LSTM or a GRU layer. All are dense, and shaped as step.cu says."""

    written = ("given", "cells", "out", "last_state", "last_cell", "scratch")
    is_lstm: bool
    is_reversed: tuple[bool, ...]
    """For each direction."""
    x: View
    input_weight: View
    input_bias: View
    state_weight: View
    state_bias: View
    first_state: View | None
    first_cell: View | None
    given: View
    cells: View
    last_state: View | None
    last_cell: View | None
    out: View
    scratch: View

    def prepare(self, device: Device, place: Place) -> Launch:
        product = Product(
            x=self.x,
            weight=self.input_weight,
            bias=self.input_bias,
            out=self.given,
            scratch=self.scratch,
        )
        steps, (directions, batch, width) = self.x.shape[0], self.cells.shape
        name, block = (
            f"take_step<{width}, {str(self.is_lstm).lower()}>",
            LANES * -(-width // _SHARE),
        )
        threads = block * directions * (width // _TILE) * -(-batch // _TILE)
        read = self.given, self.state_weight, self.state_bias, self.first_state, self.first_cell
        tensors = *read, self.cells, self.out, self.last_state, self.last_cell
        sizes = steps, batch, directions, self.is_reversed.count(False)
        launches = (
            device.kernel(SOURCE, name, threads, *tensors, step, *sizes, block=block, early=True)
            for step in range(steps)
        )
        return in_turn(product.prepare(device, place), *launches)
