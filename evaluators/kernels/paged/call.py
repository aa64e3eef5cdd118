"""The calls that only a paged decoder has, and the inputs that tell them of a step."""

import math
from pathlib import Path

from routetune.evaluators.kernels.base import (
    LANES,
    PER_THREAD,
    Call,
    Device,
    Launch,
    Place,
    in_turn,
)
from routetune.evaluators.kernels.views import View

TOKENS = "tokens"
"""[tokens, 4]: its id, its position, its place in its request's cache, and where that request's
pages begin in `TABLES`. Padding has the place -1. An id of -1 - n stands for `CHOSEN[n]`."""
KEPT = "kept"
"""[rows, 4]: the same, where each id is the number of a token to compute logits for."""
TILES = "tiles"
"""[tiles, 2]: the first of some neighbouring tokens of one request, and how many they are."""
TABLES = "tables"
"""The address of each page, request by request."""
CHOSEN = "chosen"
"""The token that the step before chose for each of its rows."""
LOGITS = "logits"

TILE_QUERIES = 16
PIECE = 32
"""A head's depth is a multiple of this."""
_QUAD = 4
_FOLDER = Path(__file__).parent


class TokenRows(Call, frozen=True, kw_only=True):
    """The row of `rows` at each token's id, plus that of `places` at its position."""

    tokens: View
    chosen: View
    rows: View
    places: View | None = None
    out: View

    def prepare(self, device: Device, place: Place) -> Launch:
        width, words = self.out.shape[-1] // PER_THREAD, self.out.size // PER_THREAD
        tensors = self.tokens, self.chosen, self.rows, self.places, self.out
        source = _FOLDER / "token_rows.cu"
        return device.kernel(source, "token_rows", words, *tensors, width, words, early=True)


class PagedAttention(Call, frozen=True, kw_only=True):
    """Norms and rotates queries and keys, writes keys and values into their pages, and attends."""

    written = ("out", "parts", "weights")
    tokens: View
    tables: View
    tiles: View | None
    """None where each token is of another request."""
    qkv: View
    gains: View | None
    """[2, depth]: those of the RMSNorms of each query and each key."""
    epsilon: float
    angles: View | None
    """[positions, depth]: cosines, and then sines."""
    scale: float
    window: int
    """The most keys that a query sees."""
    layer: int
    heads: int
    """Those in the cache."""
    parts: View | None
    """[queries, splits, depth], where several warps share a query's pages."""
    weights: View | None
    out: View
    """[tokens, heads of queries, depth]."""

    def prepare(self, device: Device, place: Place) -> Launch:
        count, all_heads, depth = self.out.shape
        flags = (str(each is not None).lower() for each in (self.gains, self.angles))
        form = ", ".join(map(str, (depth, self.heads, all_heads // self.heads, *flags)))
        launches = [self._attend(device, form)]
        if self.tiles:
            tensors = self.tokens, self.tables, self.qkv, self.gains, self.angles
            kernel = _FOLDER / "append.cu", f"append<{form}>", count * self.heads * _QUAD
            numbers = self.epsilon, self.layer, count
            launches.insert(0, device.kernel(*kernel, *tensors, *numbers, early=True))
        if self.parts:
            queries, splits, _ = self.parts.shape
            threads = queries * depth // PIECE * LANES
            kernel = _FOLDER / "join.cu", f"join<{depth}, {splits}>", threads
            results = self.tokens, self.parts, self.weights, self.out
            launches.append(device.kernel(*kernel, *results, all_heads, queries, early=True))
        return in_turn(*launches)

    def _attend(self, device: Device, form: str) -> Launch:
        tiles = (self.tiles or self.tokens).shape[0]
        splits = self.parts.shape[1] if self.parts else 1
        return device.kernel(
            _FOLDER / "attend.cu",
            f"attend<{form}, {str(self.tiles is None).lower()}>",
            tiles * splits * self.heads * LANES,
            *(self.tokens, self.tables, self.tiles, self.qkv, self.gains, self.angles),
            *(self.out, self.parts, self.weights),
            *(self.epsilon, self.scale * math.log2(math.e), self.window, self.layer, tiles, splits),
            early=True,
        )
