"""A trial's record as a row of the ledger, and back."""

from collections.abc import Iterable, Sequence
from typing import Any

from routetune.configs import encoding
from routetune.storage.trial_record import Trial

_OFTEN_EQUAL = ("recipe", "accuracy", "model_sha256", "engine_sha256")


def write(sweep: str, trial: Trial) -> dict[str, Any]:
    """The id, route and state are columns, and the record holds the rest."""
    document = encoding.to_json(trial)
    id, route, state = document.pop("id"), document.pop("route"), document.pop("state")
    record = encoding.encode({key: value for key, value in document.items() if value is not None})
    return {"sweep": sweep, "id": id, "route": route, "status": state, "record": record}


def read(rows: Iterable[Sequence[Any]]) -> list[Trial]:
    """The trials in rows of id, route, state and record. A wrong one raises DecodeError."""
    trials: list[Trial] = []
    for id, route, state, record in rows:
        # One JSON object decodes several times faster than its parts. `attempts` is always there.
        text = f'{{"id":{id},"route":{route},"state":"{state}",{record.removeprefix("{")}'
        trial = encoding.decode(text, Trial)
        if trials:
            _share_equal_parts(trial, trials[-1])
        trials.append(trial)
    return trials


def _share_equal_parts(trial: Trial, neighbour: Trial) -> None:
    """Routes that differ in a run knob have most of their records in common. Hold that once."""
    for name in _OFTEN_EQUAL:
        part = getattr(neighbour, name)
        if getattr(trial, name) == part:
            object.__setattr__(trial, name, part)
