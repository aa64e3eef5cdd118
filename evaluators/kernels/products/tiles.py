"""The tiles of a product's result that leave the fewest multiprocessors idle."""

from itertools import product
from math import ceil

Tile = tuple[int, int]
"""So many outputs, by so many rows."""

# On an H200, the fastest tiles of twelve products of BERT's widths were of these sizes.
_LEAST_AREA, _MOST_AREA = 64 * 144, 128 * 192
_TILES = [
    tile
    for tile in product((64, 128, 192, 256), range(64, 257, 8))
    if _LEAST_AREA <= tile[0] * tile[1] <= _MOST_AREA
]
_MOST_TILES = 8


def filling(outputs: int, rows: int, multiprocessors: int) -> list[Tile]:
    """The best first. There are none for a product that is too small to fill half of the GPU."""

    def cost(tile: Tile) -> tuple[int, int]:
        waves = ceil(ceil(outputs / tile[0]) * ceil(rows / tile[1]) / multiprocessors)
        return waves * tile[0] * tile[1], sum(tile) * waves

    is_small = 2 * outputs * rows < multiprocessors * _LEAST_AREA
    return [] if is_small else sorted(_TILES, key=cost)[:_MOST_TILES]
