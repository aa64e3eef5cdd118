"""TensorRT's own knobs, from the JSON of `IBuilderConfig.all_build_routes`."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from routetune.routes.errors import RouteError
from routetune.routes.knobs import Knob, Stage

_INT32 = range(-(2**31), 2**31)

# These assert something about the graph that we cannot check, or contradict another knob.
_ON_REQUEST_ONLY = frozenset(
    {
        "-slice_elim_copy:ignore_io_check",
        "-formats:assume_0_padded_for_first_conv",
        "-mha_fusion:v2:causal_mask",
        "-mha_fusion:v2:skip_causal",
        "-mha_fusion:v2:allow_imprecise_pred_identify",
        "-custom_layer_transform:noop",
        "-force_conv_nchw",
    }
)


def native_knobs(document: str) -> list[Knob]:
    """The knobs that the document lists, but for unreadable ones. An empty one lists none."""
    return [knob for knob in map(_readable_knob, _options(document)) if knob]


def unreadable_knobs(document: str) -> dict[str, str]:
    """Why each knob that `native_knobs` leaves out is not on offer, by its name."""
    found = {}
    for number, option in enumerate(_options(document), 1):
        if _readable_knob(option) is None:
            name = option.get("option") if isinstance(option, dict) else None
            why = "this TensorRT lists it in a form that routetune cannot read"
            found[str(name or f"Native knob {number}")] = why
    return found


def _options(document: str) -> list[Any]:
    if not document.strip():
        return []
    try:
        return list(json.loads(document)["tuner_options"])
    except (ValueError, KeyError, TypeError) as error:
        raise RouteError(
            f"This TensorRT lists its knobs in a form that routetune cannot read ({error!r}). "
            "Upgrade routetune, or choose another --backend."
        ) from None


def _readable_knob(option: Any) -> Knob | None:
    fields = ("option", "allowed_values", "default_value")
    if not isinstance(option, dict) or not all(isinstance(option.get(f), str) for f in fields):
        return None
    try:
        return _knob(option)
    except ValueError:  # An open range that does not start at a whole number.
        return None


def _knob(option: Mapping[str, str]) -> Knob:
    name = option["option"]
    allowed = option["allowed_values"].partition("=")[2].strip()
    values = tuple(value.strip() for value in allowed.strip("[]").split("|"))
    integers = None
    if re.fullmatch(r"u?int(\d+_t)?", allowed):
        values, integers = (), _INT32
    elif values[-1] == "...":
        integers = range(int(values[0]), _INT32.stop)
        values = ()
    elif not allowed.startswith("["):
        values = ()  # A type that we cannot validate: TensorRT would ignore a bad value silently.
    return Knob(
        name,
        Stage.BUILD,
        option["default_value"],
        values,
        option.get("help", ""),
        integers=integers,
        automatic=bool(values) and name not in _ON_REQUEST_ONLY,
    )


def native_groups(knobs: Iterable[Knob]) -> dict[str, str]:
    """`@native`, and a group for each family: `@kgen` holds `-kgen:…`."""
    families = defaultdict(list)
    for knob in knobs:
        if knob.name.startswith("-") and knob.automatic:
            families["native"].append(knob.name)
            families[knob.name[1:].partition(":")[0]].append(knob.name)
    return {family: " ".join(names) for family, names in families.items() if len(names) > 1}
