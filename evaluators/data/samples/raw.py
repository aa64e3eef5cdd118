"""Says what raw files were taken for. They carry no type, so a wrong one reads as garbage."""

import numpy as np

from routetune.evaluators.data.samples.reading import RawSample
from routetune.evaluators.model.specs import show_shape
from routetune.evaluators.model.tensors import Array, Tensors

# The bits of another type, read as floats, reach exponents that no data has.
_LARGEST_FLOAT, _SMALLEST_FLOAT = 1e12, 1e-30
# The bits of a float or of two integers, read as one integer, fill its highest places.
_LARGEST_INTEGER = {4: 1 << 29, 8: 1 << 32}
_FEWEST_FOR_A_PATTERN = 32


class RawFiles:
    """Gathers, for each tensor, one note on how its raw files were read and at most one warning."""

    def __init__(self) -> None:
        self._readings: dict[str, str] = {}
        self._warnings: dict[str, str] = {}

    @property
    def notes(self) -> list[str]:
        """What to tell the user."""
        return [*self._readings.values(), *self._warnings.values()]

    def add(self, stored: RawSample, checked: Tensors) -> None:
        """Look at the tensors of a sample that came as raw bytes."""
        for name in stored.raw_names(list(checked)):
            value = checked[name]
            self._readings.setdefault(
                name,
                f"Raw files for '{name}' are read as {value.dtype}: {stored.origin} was taken for "
                f"the shape {show_shape(value.shape)}.",
            )
            if name not in self._warnings and (sign := implausibility(value)):
                self._warnings[name] = (
                    f"The values of '{name}' in {stored.origin} are implausible as {value.dtype}: "
                    f"{sign}. If the file has another type, such as {_likely_type(value)}, write "
                    f"it with .astype('{value.dtype}').tofile(), or save it as .npy."
                )


def implausibility(value: Array) -> str | None:
    """A sign that these values are the bytes of another type, if there is one."""
    flat = value.reshape(-1)
    if not flat.size:
        return None
    if flat.dtype.kind == "b":
        return "some bytes are neither 0 nor 1" if flat.view(np.uint8).max() > 1 else None
    if flat.dtype.kind == "f" and np.isnan(flat).any():
        return "some are NaN"
    sizes = np.abs(flat.astype(np.float64))
    if flat.dtype.kind == "f":
        # A mask holds one huge value many times over. Garbage holds many.
        huge = np.unique(flat[sizes > _LARGEST_FLOAT])
        tiny = (sizes > 0) & (sizes < _SMALLEST_FLOAT)
        if len(huge) > 1 or (huge > 0).any():
            return f"they reach {sizes.max():.1e}"
        if tiny.mean() > 0.1:
            return f"many are as small as {sizes[tiny].max():.1e}"
    elif np.median(sizes) >= _LARGEST_INTEGER.get(flat.itemsize, np.inf):
        return f"they reach {sizes.max():.1e}"
    if flat.size >= _FEWEST_FOR_A_PATTERN and flat[::2].any() != flat[1::2].any():
        return "every second one is 0"
    return None


def _likely_type(value: Array) -> str:
    """NumPy's default of the same kind, which is what a forgotten cast leaves."""
    if value.dtype.kind == "f":
        return "float32" if value.dtype == np.float64 else "float64"
    return "int32" if value.dtype == np.int64 else "int64"
