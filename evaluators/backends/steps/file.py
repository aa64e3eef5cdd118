"""What an engine of steps holds, and its file."""

from pathlib import Path
from typing import Self

import msgspec

from routetune.evaluators.errors import RouteFailure, first_line
from routetune.evaluators.kernels.calls import AnyCall

MAGIC = b"routetune steps\n"


def holds_steps(engine: Path) -> bool:
    """False too if the file is gone."""
    if not engine.is_file():
        return False
    with engine.open("rb") as file:
        return file.read(len(MAGIC)) == MAGIC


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


class Steps(msgspec.Struct, frozen=True):
    """A buffer is an input, an output, a weight, or a place in the memory that steps share."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    steps: list[Plan | AnyCall]
    plans: list[bytes]
    weights: dict[str, bytes]
    offsets: dict[str, int]
    memory_bytes: int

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
