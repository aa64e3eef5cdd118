"""What an engine of steps holds, and its file."""

from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
import numpy as np

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.kernels.calls import AnyCall
from routetune.evaluators.kernels.packing.layout import Packing
from routetune.evaluators.kernels.paged.form import DecoderForm

MAGIC = b"routetune steps\n"


def holds_steps(engine: Path) -> bool:
    """False too if the file is gone."""
    if not engine.is_file():
        return False
    with engine.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


def are_steps(content: bytes | memoryview) -> bool:
    return bytes(content[: len(MAGIC)]) == MAGIC  # TensorRT's views cannot be compared.


class _Outline(msgspec.Struct):
    plans: list[msgspec.Raw]


def plan_count(engine: Path) -> int:
    """How many plans its steps have. No weight is read. Opening a damaged file says more."""
    if not holds_steps(engine):
        return 0
    with suppress(msgspec.DecodeError):
        content = np.memmap(engine, mode="r")[len(MAGIC) :]
        return len(msgspec.msgpack.decode(content.data, type=_Outline).plans)
    return 0


class Tensor(msgspec.Struct, frozen=True):
    """An input or an output of the whole engine."""

    shape: tuple[int, ...]
    dtype: str


class Plan(msgspec.Struct, frozen=True, tag=True):
    """A step that TensorRT runs."""

    number: int
    """Among the engine's plans. Steps that compute the same share one."""
    buffers: dict[str, str]
    """For each of the plan's inputs and outputs."""


class Rung(msgspec.Struct, frozen=True):
    """The steps at one set of shapes.

    A buffer is an input, an output, a weight, or a place in the memory that steps share.
    """

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    steps: list[Plan | AnyCall]
    offsets: dict[str, int]
    memory_bytes: int


class Steps(Rung, frozen=True):
    """A whole engine: its largest rung, and what all its rungs share."""

    plans: list[bytes]
    weights: dict[str, bytes]
    smaller: tuple[Rung, ...] = ()
    """Its other rungs, if it takes packed tokens."""
    packing: Packing | None = None
    decoder: DecoderForm | None = None

    def encoded(self) -> bytes:
        return MAGIC + msgspec.msgpack.encode(self)

    @classmethod
    def decoded(cls, content: bytes | memoryview) -> Self:
        try:
            return msgspec.msgpack.decode(memoryview(content)[len(MAGIC) :], type=cls)
        except msgspec.DecodeError as error:
            raise RouteFailure(
                f"its steps cannot be read ({first_line(error)}). Upgrade routetune"
            ) from error
