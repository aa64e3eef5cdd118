"""What was released stays. The list is never regenerated: a release adds to it."""

import pytest

import routetune
from routetune.api.doctor import doctor
from routetune.api.dry_run import dry_run
from routetune.api.export import write_out
from routetune.api.knobs import knobs
from routetune.api.list_sweeps import list_sweeps
from routetune.api.replay import replay
from routetune.configs.settings import make_settings
from support import released, surface
from support.released import SURFACE as RELEASED

# The docs never showed these, and CHANGELOG.md says what to use in their place.
DROPPED = {"Trial": {"losses", "detail", "afresh", "kept_nodes"}}
UNORDERED = ("Trial", "compare()")  # Callers get these and never make them.


@pytest.mark.parametrize("kind", ["python", "flags", "http"])
def test_every_released_name_is_still_there(kind):
    now = surface.current()[kind]

    def unmarked(name, parts):  # An argument that was required may have become optional.
        names = {part.removesuffix("!") for part in parts}
        return {each.rpartition(":")[2] for each in names} if name in UNORDERED else names

    lost = {
        name: unmarked(name, parts) - unmarked(name, now[name])
        for name, parts in RELEASED[kind].items()
    }
    expected = DROPPED if kind == "python" else {}
    assert {name: parts for name, parts in lost.items() if parts} == expected


def test_no_function_has_gained_a_required_argument():
    now = surface.python_names()
    for name, parts in RELEASED["python"].items():
        assert {part for part in now[name] if part.endswith("!")} <= set(parts)


def test_every_released_key_is_still_in_each_commands_json(monkeypatch):
    shown = released.unpack("ledger-0001-finished.zip", monkeypatch)
    sweep, elsewhere = shown["rewritten"]["sweep"], ["runtime", "device"]
    bundle = routetune.export(sweep, output="a.bundle", format="bundle")
    model = routetune.export(sweep, output="best.onnx", format="onnx")
    with routetune.load(bundle, allow=elsewhere) as engine:
        manifest = engine.manifest
    documents = {
        "manifest": manifest,
        "export": write_out(sweep, model, "onnx", None, ".tune"),
        "verify": routetune.verify(bundle, allow=elsewhere),
        "compare": routetune.compare(sweep).to_json(),
        "profile": routetune.profile(sweep).to_json(),
        "replay": replay(sweep, ["auto"]),
        "recheck": routetune.recheck(sweep).to_json(),
        "list": list_sweeps(),
        "doctor": doctor(),
        "knobs": knobs(make_settings(None, {})),
        "sweep --dry-run": dry_run(make_settings(None, {"model": "mlp.onnx"})),
        "show": routetune.show(sweep).to_json(),
        "select": routetune.show(shown["selected"]["sweep"]).to_json(),
        "import": routetune.show(shown["imported"]["sweep"]).to_json(),
        "sweep with profiles": routetune.show(shown["profiles"]["sweep"]).to_json(),
        "sweep of a decoder": routetune.show(shown["decoder"]["sweep"]).to_json(),
    }
    lost = {
        name: set(RELEASED["json"][name]) - surface.json_keys(document)
        for name, document in documents.items()
    }
    assert {name: keys for name, keys in lost.items() if keys} == {}
