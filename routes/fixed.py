"""Knobs that `--fixed` holds at one value in every route, the default route included."""

from collections.abc import Mapping
from dataclasses import replace

from routetune.configs.errors import suggest
from routetune.routes.errors import RouteError
from routetune.routes.knobs import Catalog, Knob, Stage


def with_fixed(catalog: Catalog, fixed: Mapping[str, str]) -> Catalog:
    """The catalog in which each of these knobs has only the value given.

    A knob that cannot act on this back end is left out, and `notes_on_fixed` says so.
    """
    held = _held(catalog, fixed)
    for name in fixed.keys() - held.keys():
        variant = catalog.variants[f"{name}={fixed[name].lower()}"]
        catalog = replace(variant, variants=catalog.variants)
    knobs, refusals = dict(catalog.knobs), dict(catalog.refusals)
    changed = {}
    for name, written in held.items():
        if why := catalog.refusals.get(f"{name}={written.lower()}"):
            raise RouteError(f"{name}={written} is not on offer: {why}. Leave it out.")
        if name not in knobs:
            _require_known(catalog, name)
            continue
        knob = knobs[name]
        value = _checked_value(knob, written)
        if value != knob.default:
            changed[name] = value
        others = (each for each in knob.values if each != value)
        refusals |= {f"{name}={each}": f"every route has {name}={value}" for each in others}
        knobs[name] = replace(
            knob, default=value, values=(value,), on_request=(), integers=None, automatic=False
        )
    return replace(catalog, knobs=knobs, refusals=refusals, fixed=changed)


def notes_on_fixed(catalog: Catalog, fixed: Mapping[str, str]) -> list[str]:
    """What every route has, and which of the fixed knobs cannot act here."""
    fixed = _held(catalog, fixed)
    held = [f"{name}={value}" for name, value in fixed.items() if name in catalog.knobs]
    notes = [f"Every route, the default too, has {' '.join(held)}."] if held else []
    return notes + [
        f"{name}={value} has no effect here: {catalog.refusals[name]}."
        for name, value in fixed.items()
        if name not in catalog.knobs
    ]


def _held(catalog: Catalog, fixed: Mapping[str, str]) -> dict[str, str]:
    """Those that are no choice of a variant."""
    return {
        n: value for n, value in fixed.items() if f"{n}={value.lower()}" not in catalog.variants
    }


def _require_known(catalog: Catalog, name: str) -> None:
    if name in catalog.refusals:
        return
    if name.startswith("-") and "-" in catalog.refusals:
        raise RouteError(f"'{name}' is not on offer: {catalog.refusals['-']}. Leave it out.")
    hint = suggest(name, catalog.knobs)
    raise RouteError(f"--fixed names an unknown knob, '{name}'.{hint} `tune knobs` lists them.")


def _checked_value(knob: Knob, written: str) -> str:
    if knob.stage is Stage.REWRITE or knob.name == "batch":
        raise RouteError(
            f"--fixed cannot hold '{knob.name}': the default route is the model as given. "
            f"Put {knob.name}={written} in --routes."
        )
    value = knob.accept(written)
    if value is None:
        raise RouteError(
            f"'{knob.name}' has no value '{written}'. It takes {knob.describe_values()}."
        )
    return value
