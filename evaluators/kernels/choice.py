"""The choice of each row's next token: what it reads, and its launches on a GPU or in NumPy."""

from pathlib import Path
from typing import Any

import numpy as np

from routetune.evaluators.kernels.base import LANES, Device, Launch, in_turn
from routetune.evaluators.kernels.draw import Draw
from routetune.evaluators.kernels.views import View
from routetune.evaluators.model.tensors import Array

SOURCE = Path(__file__).with_name("choice.cu")
SETTINGS = np.dtype(
    [
        *((name, np.float32) for name in (*Draw._fields, "repetition", "presence", "frequency")),
        *((name, np.uint32) for name in ("tally", "banned", "forced")),
        ("unused", np.uint32, 2),
    ]
)
"""Of one row. All zeros ask for the likeliest token. `tally` and `forced` count from 1."""

# A tally has a number for each token: how often the answer has it, under these flags.
IN_PROMPT, NEVER, NOT_FIRST, NOT_EARLY = (1 << bit for bit in range(28, 32))
_GROUPS, _GROUP_BYTES, _PIECE = 1024, 16, 8  # As in choice.cu.
_TYPES = {
    "float16": "unsigned short",
    "float32": "float",
    "float64": "double",
    "int32": "int",
    "int64": "long long",
}


def scratch_bytes(rows: int, vocabulary: int) -> int:
    return rows * _GROUPS * (_GROUP_BYTES + 4 * _group_size(vocabulary))


def _group_size(vocabulary: int) -> int:
    return -(-vocabulary // (_GROUPS * _PIECE)) * _PIECE


def on_a_gpu(
    device: Device, logits: View, settings: View, tallies: View, scratch: View, ids: View
) -> Launch:
    """Write each row's token, and count it in its tally. Logits past a tally's end are padding."""
    rows, vocabulary = ids.size, tallies.shape[-1]
    size, groups_bytes = _group_size(vocabulary), rows * _GROUPS * _GROUP_BYTES
    pieces = scratch.narrowed(0, groups_bytes, scratch.size - groups_bytes)
    name = f"score<{_TYPES[logits.dtype]}, {size}>"
    arguments = logits, settings, tallies, pieces, scratch, logits.shape[-1], vocabulary
    score = device.kernel(SOURCE, name, rows * _GROUPS * LANES, *arguments, block=256, early=True)
    name, rest = f"choose<{_TYPES[ids.dtype]}, {size}>", (pieces, scratch, tallies, ids, vocabulary)
    choose = device.kernel(SOURCE, name, rows * _GROUPS, settings, *rest, block=_GROUPS, early=True)
    return in_turn(score, choose)


def on_the_host(logits: Array, settings: Array, tallies: Array) -> list[int]:
    """The same, for a row of logits and a row of settings at a time."""
    tokens = []
    for row, asked in zip(logits[:, : tallies.shape[-1]], settings, strict=True):
        tally = tallies[asked["tally"] - 1] if asked["tally"] else None
        scores = row if tally is None else _penalised(row, tally, asked)
        draw = Draw(*asked.item()[: len(Draw._fields)])
        token = draw.token(scores) if draw.scale else int(scores.argmax())
        tokens.append(int(asked["forced"]) - 1 if asked["forced"] else token)
        if tally is not None:
            tally[tokens[-1]] += 1
    return tokens


def _penalised(logits: Array, tally: Array, asked: Any) -> Array:
    scores, seen = logits.astype(np.float32), np.flatnonzero(tally % NEVER)
    own, counts = scores[seen], (tally[seen] % IN_PROMPT).astype(np.float32)
    own = np.where(own < 0, own * asked["repetition"], own / asked["repetition"])
    scores[seen] = own - (counts > 0) * (asked["presence"] + asked["frequency"] * counts)
    scores[tally & asked["banned"] > 0] = -np.inf
    return scores
