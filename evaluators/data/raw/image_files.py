"""Reads an image from a path, a file's bytes or a Pillow image, as a viewer shows it."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from routetune.evaluators.data.raw.processor import data_library
from routetune.evaluators.errors import ModelError, first_line

if TYPE_CHECKING:
    from PIL.Image import Image

Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | memoryview | Image"
MOST_PIXELS = 1 << 27
"""Of one image. It holds a 108-megapixel photo, and takes half a gigabyte once decoded."""
_LONGEST_SIDE = 65_535  # As in JPEG. Resizing takes far more memory for a side than for a pixel.
# Pillow knows others, and reads some of those by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
_FILE = (str, os.PathLike, bytes, bytearray, memoryview)
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, struct.error)


class TooManyPixels(ModelError):
    """An image that is refused for its size, before it is decoded."""


def read(source: Source, name: str = "", most_pixels: int = MOST_PIXELS) -> "Image":
    """The image, upright and in 8-bit RGB. Messages call it `name`, or else by its path.

    Of an animation or a document, it is the first frame.
    """
    with _opened(source, name, most_pixels) as stored:
        return _decoded(stored)


def require_size(source: Source, name: str = "", most_pixels: int = MOST_PIXELS) -> None:
    """Raise what `read` would raise from the header alone, and decode nothing."""
    with _opened(source, name, most_pixels):
        pass


@contextmanager
def _opened(source: Source, name: str, most_pixels: int) -> Iterator["Image"]:
    """Whatever Pillow raises, here or within the block, becomes a ModelError."""
    pillow = data_library("PIL.Image")
    if isinstance(source, str | os.PathLike):
        path = os.fsdecode(source)[:200]
        name = f"{name} ({path})" if name else path
    name = name or "The image"
    if not isinstance(source, (*_FILE, pillow.Image)):
        raise ModelError(
            f"{name} is a {type(source).__name__}. Give a path, a file's bytes or a Pillow image, "
            "which PIL.Image.fromarray makes of an array."
        )
    try:
        with _header(source) as stored:
            width, height = stored.size
            if width * height > most_pixels or max(width, height) > _LONGEST_SIDE:
                raise TooManyPixels(
                    f"{name} has {width:,} x {height:,} pixels, and the limit is {most_pixels:,} "
                    f"in all and {_LONGEST_SIDE:,} on a side. Scale it down."
                )
            if not width * height:
                raise ValueError("it has no pixels")
            yield stored
    except ModelError:
        raise
    except (pillow.DecompressionBombError, pillow.DecompressionBombWarning):
        most = min(most_pixels, pillow.MAX_IMAGE_PIXELS)
        raise TooManyPixels(f"{name} has over {most:,} pixels. Scale it down.") from None
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.filename is not None:
            raise ModelError(f"{name} cannot be opened: {error.strerror}. Check it.") from None
        is_unknown = isinstance(error, pillow.UnidentifiedImageError)
        cause = "its format is not known" if is_unknown else first_line(error)
        raise ModelError(
            f"{name} cannot be read as an image: {cause}. Save it again as JPEG or PNG, or leave "
            "it out."
        ) from None


def _header(source: Any) -> AbstractContextManager["Image"]:
    """A caller's own image stays open."""
    pillow = data_library("PIL.Image")
    if isinstance(source, pillow.Image):
        return nullcontext(source)
    pillow.init()
    file = source if isinstance(source, str | os.PathLike) else io.BytesIO(source)
    opened: Image = pillow.open(file, formats=[each for each in _FORMATS if each in pillow.OPEN])
    return opened


def _decoded(stored: "Image") -> "Image":
    """A copy, since the stored one may be the caller's."""
    image: Image = data_library("PIL.ImageOps").exif_transpose(stored)
    if image.mode.startswith("I;16") or (image.mode == "I" and stored.format == "PPM"):
        # Pillow's own conversion clips these at 255.
        image = data_library("PIL.Image").fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its 32-bit values have no set range")
    if image.mode in ("P", "La"):  # Pillow warns of one direct conversion, and lacks the other.
        image = image.convert("RGBA" if image.mode == "P" else "LA")
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info = {}  # So that no orientation is applied twice.
    return image
