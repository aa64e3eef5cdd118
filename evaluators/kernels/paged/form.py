"""What an engine of steps says of itself, if it is a paged decoder."""

import msgspec

from routetune.evaluators.kernels.paged.call import PIECE
from routetune.evaluators.model.paged_cache import PAGE_TOKENS


class DecoderForm(msgspec.Struct, frozen=True):
    pasts: tuple[str, ...]
    """The model's names for each layer's keys, and then its values."""
    heads: int
    """Those in the cache."""
    depth: int
    tile_tokens: int
    """The most tokens in a tile."""
    vocabulary: int
    context: int

    @property
    def page_shape(self) -> tuple[int, ...]:
        """In halves, as pages.cuh lays it out."""
        return len(self.pasts) // 2, self.heads, 2, self.depth // PIECE, PAGE_TOKENS, PIECE

    @property
    def page_bytes(self) -> int:
        return 2 * len(self.pasts) * self.heads * PAGE_TOKENS * self.depth
