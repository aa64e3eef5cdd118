"""An unpacked bundle, and what a machine must match to use it."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from routetune.configs import encoding, values
from routetune.configs.errors import ConfigError
from routetune.evaluators import backends
from routetune.evaluators.backends.base import Backend, Machine
from routetune.evaluators.model.fingerprint import fingerprint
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

    @classmethod
    def unpack(cls, path: Path, folder: Path, device: str | None, plugins: Sequence[Path]) -> Self:
        if bundle.has_parts(path):
            raise ConfigError(f"{path} holds a model in parts. Give the bundle of a single engine.")
        document = bundle.unpack(path, folder)
        try:
            manifest = encoding.from_json(document, Manifest)
            # Which of several GPUs it was measured on does not matter.
            default = "cpu" if manifest.machine.device == "cpu" else "cuda:0"
            (backend,) = backends.candidates(manifest.machine.backend, default)
        except (encoding.DecodeError, ValueError) as error:
            raise bundle.damaged(path, [f"its manifest cannot be read ({error})"]) from None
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
        return cls(path, folder, manifest, document, backend)

    @property
    def engine(self) -> Path:
        return self.folder / bundle.ENGINE

    @property
    def kernels(self) -> Path:
        return self.folder / bundle.KERNELS

    def require_model(self, model: Path) -> None:
        """Refuse if the bundle was made from another model."""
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
