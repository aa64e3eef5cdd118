"""Words for where an output is wrong."""

from dataclasses import dataclass

import numpy as np

from routetune.evaluators.model.tensors import Array

Index = tuple[int, ...]


@dataclass(frozen=True)
class Finding:
    """A loss, and where it is in words."""

    loss: float
    place: str = ""


def first_of(wrong: Array) -> Index:
    """The index of the first value that is true."""
    return tuple(int(each) for each in np.unravel_index(wrong.argmax(), wrong.shape))


def show_index(index: Index, whole_axis: int | None = None) -> str:
    """As NumPy would take it: `[3, 5]`, or `[3, :]` for all of one axis."""
    parts = (":" if axis == whole_axis else str(at) for axis, at in enumerate(index))
    return f"[{', '.join(parts)}]"


def two_values(actual: Array, reference: Array, index: Index) -> str:
    """What the engine and the reference have at one index."""
    form = ".6g" if actual.dtype.kind == "f" else ""
    found, expected = actual[index].item(), reference[index].item()
    name = show_index(index) if index else "it"
    return f"{name} is {found:{form}} where the reference has {expected:{form}}"
