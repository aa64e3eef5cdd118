"""Lists what programs can depend on: Python names, flags, HTTP routes and JSON keys."""

import dataclasses
import inspect
import types
import typing

import routetune
from routetune.cli import main
from routetune.service.app import application
from routetune.storage.folder import WorkFolder

# Their keys are the user's own names, of knobs, tensors and files.
_BY_NAME = ("route", "losses", "min", "opt", "max", "groups", "files", "routes", "cache")


def current():
    return {"python": python_names(), "flags": flags(), "http": http_routes()}


def python_names():
    """Each function with its arguments, and each class that users get with its attributes."""
    found = {}
    for name in routetune.__all__:
        value = getattr(routetune, name)
        if not inspect.isclass(value):
            found[name] = _arguments(value)
            value = typing.get_type_hints(value)["return"]
            name = f"{name}()"
        kinds = typing.get_args(value) if isinstance(value, types.UnionType) else [value]
        if all(inspect.isclass(kind) and kind.__module__.startswith("routetune") for kind in kinds):
            first, *others = map(_attributes, kinds)  # A program can rely on what all of them have.
            found[name] = [each for each in first if all(each in other for other in others)]
    return found


def flags():
    return {
        name: sorted(flag for parameter in command.params for flag in parameter.opts)
        for name, command in sorted(main.commands.items())
    }


def http_routes():
    """Each route, with the fields that it takes."""
    found = {}
    for path, methods in application(WorkFolder.at("."), "", 1, 1).openapi()["paths"].items():
        for method, operation in methods.items():
            fields = [each["name"] for each in operation.get("parameters", ())]
            for form in operation.get("requestBody", {}).get("content", {}).values():
                fields += form["schema"].get("properties", ())
            found[f"{method.upper()} {path}"] = sorted(fields)
    return found


def json_keys(document, prefix=""):
    """The path of every key, as in `trials.latency_ms.p99`."""
    keys = set()
    if isinstance(document, list):
        for entry in document:
            keys |= json_keys(entry, prefix)
    if isinstance(document, dict):
        for key, value in document.items():
            keys.add(prefix + key)
            if key not in _BY_NAME:
                keys |= json_keys(value, f"{prefix}{key}.")
    return keys


def _arguments(function):
    """A positional argument has its place, and a required one an exclamation mark."""
    written = []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        name = f"**{each.name}" if each.kind is each.VAR_KEYWORD else each.name
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            name = f"{place}:{name}"
        is_required = each.default is each.empty and each.kind is not each.VAR_KEYWORD
        written.append(f"{name}!" if is_required else name)
    return written


def _attributes(kind):
    names = {name for name in vars(kind) if not name.startswith("_")}
    if dataclasses.is_dataclass(kind):
        fields = enumerate(dataclasses.fields(kind))
        names |= {f"{place}:{each.name}" for place, each in fields if each.name[0] != "_"}
        names -= {each.name for each in dataclasses.fields(kind)}
    if issubclass(kind, Exception):
        names |= {f"is {base.__name__}" for base in kind.__mro__[1:-3]}
    return sorted(names)
