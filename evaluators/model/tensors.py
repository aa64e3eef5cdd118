"""The types of tensors in memory."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Tensors = dict[str, Array]
Stored = dict[str, Array | bytes]
"""One sample, unchecked. A raw file is only bytes until the model gives it a type and a shape."""
