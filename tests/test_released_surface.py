"""What was released stays. The list is never regenerated: a release adds to it."""

import json
from pathlib import Path

import pytest

from support import surface

RELEASED = json.loads((Path(__file__).parent / "data/released/surface.json").read_text())


@pytest.mark.parametrize("kind", ["python", "flags", "http"])
def test_every_released_name_is_still_there(kind):
    now = surface.current()[kind]
    lost = {name: set(parts) - set(now[name]) for name, parts in RELEASED[kind].items()}
    assert {name: parts for name, parts in lost.items() if parts} == {}


def test_no_function_has_gained_a_required_argument():
    now = surface.python_names()
    for name, released in RELEASED["python"].items():
        assert {part for part in now[name] if part.endswith("!")} <= set(released)
