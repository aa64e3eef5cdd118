"""Texts that a decoder's reference wrote, with its logits, for the gate to feed to engines."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from routetune.evaluators.data.samples.workload import Split, Workload, is_held_out
from routetune.evaluators.model.tensors import Array, Tensors

FAR_LABEL = "a prompt at the last positions of the model's own context"
_FAR = "far_call.npz"
LONGEST = 0
"""The number of the text that fills the context."""


@dataclass(frozen=True)
class Text:
    """A prompt and its answer. `logits` has the row that each token of the answer came from."""

    number: int
    tokens: list[int]
    logits: Array

    @property
    def prompt(self) -> list[int]:
        """The tokens before the answer."""
        return self.tokens[: -len(self.logits)]

    @property
    def label(self) -> str:
        """What a message calls it."""
        return f"the answer to a prompt of {len(self.prompt)} tokens"


def write(workload: Workload, text: Text) -> None:
    """Store a text."""
    np.save(_path(workload, text.number, "ids"), text.tokens)
    np.save(_path(workload, text.number, "logits"), text.logits)


def read(workload: Workload, split: Split = Split.ALL) -> list[Text]:
    """The stored texts, mapped from disk. The longest is in every part."""
    count = len(list(workload.folder.glob("text.*.ids.npy")))
    return [
        Text(
            number,
            np.load(_path(workload, number, "ids")).tolist(),
            np.load(_path(workload, number, "logits"), mmap_mode="r"),
        )
        for number in range(count)
        if split is Split.ALL
        or number == LONGEST
        or is_held_out(number) == (split is Split.HELD_OUT)
    ]


def write_far_call(workload: Workload, inputs: Tensors, logits: Array) -> None:
    """Store a prompt at the last positions of the model's own context."""
    np.savez(workload.folder / _FAR, allow_pickle=False, logits=logits, **inputs)


def read_far_call(workload: Workload) -> tuple[Tensors, Array] | None:
    """Its inputs and its logits, if there is one."""
    if not (workload.folder / _FAR).is_file():
        return None
    with np.load(workload.folder / _FAR) as stored:
        inputs = dict(stored)
    return inputs, inputs.pop("logits")


def _path(workload: Workload, number: int, kind: str) -> Path:
    return workload.folder / f"text.{number}.{kind}.npy"
