"""A trial's record as a row of the ledger, and back."""

from functools import lru_cache
from typing import Any, get_type_hints

import msgspec

from routetune.configs import encoding
from routetune.routes.route import Route
from routetune.storage.trial_record import TrialRecord

_TYPES = get_type_hints(TrialRecord)
_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ROUTE = msgspec.json.Decoder(dict[str, str])


def write(sweep: str, trial: TrialRecord) -> dict[str, Any]:
    """The id, route and state are columns, and the record holds the rest."""
    document = encoding.to_json(trial)
    id, route, state = document.pop("id"), document.pop("route"), document.pop("state")
    record = encoding.encode({key: value for key, value in document.items() if value is not None})
    return {"sweep": sweep, "id": id, "route": route, "status": state, "record": record}


def read(id: int, route: str, state: str, record: str) -> TrialRecord:
    """The trial that a row holds. A wrong one raises DecodeError."""
    written = _FIELDS.decode(record)
    fields = {name: _field(name, bytes(raw)) for name, raw in written.items() if name in _TYPES}
    fields["state"] = _field("state", msgspec.json.encode(state))
    return TrialRecord(id, Route(_ROUTE.decode(route)), **fields)


@lru_cache(maxsize=256)
def _field(name: str, text: bytes) -> Any:
    """Records never change, so trials with the same recipe, hash or accuracy share one."""
    return encoding.decode(text.decode(), _TYPES[name])
