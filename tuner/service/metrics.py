"""The server's figures in Prometheus's text format. No label holds a user's text."""

import os
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from routetune.storage.folder import WorkFolder
from routetune.storage.queue import Phase, Ticket
from routetune.storage.states import TrialState

MEDIA_TYPE = "text/plain; version=0.0.4"
_PARTS = ("engines", "models", "workloads", "prepared", "uploads", "logs", "scratch", "ledger")


def exposition(
    folder: WorkFolder, tickets: Sequence[Ticket], states: Mapping[str, int], max_queue: int
) -> str:
    """All are gauges, since removing a sweep lowers them."""
    phases = Counter(ticket.phase for ticket in tickets if not ticket.baseline)
    outcomes = {state.status: 0 for state in TrialState}
    for state, count in states.items():
        outcomes[TrialState(state).status] += count
    gauges = [
        _gauge(
            "queue_sweeps",
            "Submitted sweeps, by their phase in the queue.",
            {f'{{phase="{phase}"}}': phases[phase] for phase in Phase},
        ),
        _gauge("queue_capacity", "How many sweeps may wait or run.", {"": max_queue}),
        _gauge(
            "trials",
            "Trials in the ledger, by outcome.",
            {f'{{outcome="{outcome}"}}': count for outcome, count in outcomes.items()},
        ),
        _gauge(
            "disk_used_bytes",
            "The size of the work folder's files, by part.",
            {f'{{part="{part}"}}': size for part, size in _sizes(folder.root).items()},
        ),
        _gauge(
            "disk_free_bytes",
            "Room left on the work folder's disk.",
            {"": shutil.disk_usage(folder.root).free},
        ),
    ]
    return "".join(gauges)


def _gauge(name: str, help: str, by_labels: Mapping[str, int]) -> str:
    lines = [f"# HELP routetune_{name} {help}", f"# TYPE routetune_{name} gauge"]
    lines += [f"routetune_{name}{labels} {value}" for labels, value in by_labels.items()]
    return "\n".join(lines) + "\n"


def _sizes(root: Path) -> dict[str, int]:
    sizes = dict.fromkeys((*_PARTS, "other"), 0)
    for parent, _, names in os.walk(root):
        for path in (Path(parent, name) for name in names):
            part = path.relative_to(root).parts[0].partition(".")[0]
            with suppress(FileNotFoundError):  # A running sweep deletes files as it goes.
                sizes[part if part in _PARTS else "other"] += path.lstat().st_size
    return sizes
