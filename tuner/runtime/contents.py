"""An unpacked bundle, and what a machine must match to use it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from routetune.configs import encoding, values
from routetune.configs.errors import ConfigError
from routetune.evaluators import backends, tasks
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.backends.program import MAIN, EngineFile
from routetune.evaluators.model import layout
from routetune.evaluators.model.fingerprint import fingerprint
from routetune.runtime import upgrading
from routetune.storage import bundle
from routetune.storage.errors import BundleError
from routetune.storage.manifest import Manifest

DIFFERENCES = ("runtime", "device", "driver")
_ALLOWABLE = (*DIFFERENCES, "shapes")


@dataclass(frozen=True)
class Contents:
    """A bundle whose checksums hold, unpacked in a folder."""

    path: Path
    folder: Path
    manifest: Manifest
    manifest_json: Mapping[str, Any]
    backend: Backend
    parts: "Mapping[str, Contents]"
    """The bundles within that of a model in parts."""

    @classmethod
    def unpack(cls, path: Path, folder: Path, device: str | None, plugins: Sequence[Path]) -> Self:
        document = bundle.unpack(path, folder)
        parts = {}
        for name in layout.NAMES:
            if (inner := folder / bundle.part_member(name)).exists():
                (folder / name).mkdir()
                parts[name] = replace(cls.unpack(inner, folder / name, device, plugins), path=path)
                inner.unlink()
        try:
            manifest = upgrading.read(document, folder, {n: p.manifest for n, p in parts.items()})
            # Which of several GPUs it was measured on does not matter.
            default = "cpu" if manifest.machine.device == "cpu" else "cuda:0"
            (backend,) = backends.candidates(manifest.machine.backend, default)
        except (encoding.DecodeError, ValueError, LookupError) as error:
            raise bundle.damaged(path, [f"its manifest cannot be read ({error})"]) from None
        if parts.keys() != manifest.info.parts.keys():
            raise bundle.damaged(path, ["it lacks a part"])
        if manifest.info.task not in tasks.NAMES:
            fault = f"its task is '{manifest.info.task}'"
            raise BundleError(f"{path} is from a newer routetune", [fault], "Upgrade routetune.")
        chosen = _device(device or default, default)
        (backend,) = backends.candidates(backend.name, chosen, tuple(map(str, plugins)))
        at_hand = {fingerprint([library]) for library in plugins}
        faults = [
            f"the plugin {name} is not given, or has changed"
            for sha256, name in manifest.plugins.items()
            if sha256 not in at_hand
        ]
        if faults:
            raise BundleError(f"{path} needs its plugins", faults, "Give each with --plugin.")
        return cls(path, folder, manifest, document, backend, parts)

    @property
    def engine(self) -> Path:
        return self.folder / bundle.ENGINE

    @property
    def kernels(self) -> Path:
        return self.folder / bundle.KERNELS

    @property
    def engines(self) -> "Mapping[str, Contents]":
        """The bundle that holds each engine of its program."""
        return self.parts or {MAIN: self}

    @property
    def program(self) -> dict[str, EngineFile]:
        """What `Program.open` takes."""
        return {
            name: EngineFile(each.backend, each.engine, each.manifest.run_settings, each.kernels)
            for name, each in self.engines.items()
        }

    def require_model(self, model: Path) -> None:
        """Refuse if the bundle was made from another model. One in parts is a folder."""
        if self.parts:
            files = layout.files_in(model) or layout.files_in(model / "onnx")
            if files.keys() != self.parts.keys():
                fault = f"it was made from a model in {len(self.parts)} parts, which {model} is not"
                raise BundleError(f"{self.path} does not fit", [fault], "Name their folder.")
            for name, part in self.parts.items():
                part.require_model(files[name])
            return
        weights = [model.parent / name for name in self.manifest.info.weight_files]
        source = self.manifest.model
        if fingerprint([model]) != source.sha256 or fingerprint(weights) != source.weights_sha256:
            fault = f"it was made from another model than {model}"
            raise BundleError(f"{self.path} does not fit", [fault], "Sweep the new model.")

    def require_fit(self, here: Machine, allow: Collection[str] = ()) -> list[str]:
        """Refuse, naming each difference that is not allowed. Return those that are."""
        if unknown := set(allow) - set(_ALLOWABLE):
            raise ConfigError(
                f"Cannot allow '{min(unknown)}'. Choose from {', '.join(_ALLOWABLE)}."
            )
        then, now = _qualities(self.manifest.machine), _qualities(here)
        differences = {
            kind: f"it is qualified for the {kind} {then[kind] or 'none'}, and this machine has "
            f"{now[kind] or 'none'}"
            for kind in DIFFERENCES
            if then[kind] != now[kind]
        }
        faults = [fault for kind, fault in differences.items() if kind not in allow]
        if here.problem:
            faults.append(here.problem)
        if faults:
            advice = "Use a matching machine, or build for this one with `tune recheck`."
            raise BundleError(f"{self.path} does not fit this machine", faults, advice)
        return list(differences.values())


def _device(written: str, default: str) -> str:
    try:
        device = values.device(written)
    except ValueError as error:
        raise ConfigError(f"--device cannot be '{written}': {error}") from None
    if (device == "cpu") != (default == "cpu"):
        raise ConfigError(f"This bundle runs on {default.partition(':')[0]}. Leave --device out.")
    return device


def _qualities(machine: Machine) -> dict[str, str]:
    return {
        "runtime": f"{machine.backend} {machine.version}" if machine.version else "",
        "device": re.sub(r", \d+ cores$", "", machine.hardware),
        "driver": machine.driver,
    }
