"""An unpacked bundle of a model in parts, which holds an ordinary bundle for each part."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from routetune.configs import encoding
from routetune.configs.errors import MachineError
from routetune.evaluators.errors import RouteFailure
from routetune.evaluators.model import layout
from routetune.runtime.contents import Contents
from routetune.runtime.parts import LoadedParts, open_part
from routetune.storage import bundle
from routetune.storage.errors import BundleError
from routetune.storage.manifest import PartsManifest


@dataclass(frozen=True)
class PartsContents:
    """A bundle whose checksums hold, unpacked with each part in a folder of its own."""

    path: Path
    folder: Path
    manifest: PartsManifest
    manifest_json: Mapping[str, Any]
    parts: Mapping[str, Contents]

    @classmethod
    def unpack(cls, path: Path, folder: Path, device: str | None, plugins: Sequence[Path]) -> Self:
        document = bundle.unpack(path, folder)
        try:
            manifest = encoding.from_json(document, PartsManifest)
        except encoding.DecodeError as error:
            raise bundle.damaged(path, [f"its manifest cannot be read ({error})"]) from None
        parts = {}
        for name in layout.NAMES:
            if (inner := folder / bundle.part_member(name)).exists():
                (folder / name).mkdir()
                parts[name] = replace(
                    Contents.unpack(inner, folder / name, device, plugins), path=path
                )
                inner.unlink()
        if not {layout.ENCODER, layout.DECODER} <= parts.keys():
            raise bundle.damaged(path, ["it lacks a part"])
        return cls(path, folder, manifest, document, parts)

    def require_model(self, folder: Path) -> None:
        """Refuse if the bundle was made from other files than those in this folder."""
        files = layout.files_in(folder) or layout.files_in(folder / "onnx")
        if files.keys() != self.parts.keys():
            fault = f"it was made from a model in {len(self.parts)} parts, which {folder} is not"
            raise BundleError(f"{self.path} does not fit", [fault], "Name their folder.")
        for name, part in self.parts.items():
            part.require_model(files[name])

    def open(self, closing: ExitStack) -> LoadedParts:
        """Open every part's engine. `closing` is given what frees them."""
        parts = {}
        for name, part in self.parts.items():
            try:
                runner = part.backend.open(part.engine, part.manifest.run_settings, part.kernels)
            except RouteFailure as failure:
                raise MachineError(f"{self.path} did not open: {failure}.") from None
            parts[name] = open_part(runner, part.manifest.info.inputs, closing)
        loaded = LoadedParts(parts, self.folder, closing.pop_all())
        loaded.manifest = self.manifest_json
        return loaded


def load(
    path: Path, device: str | None, plugins: Sequence[Path], allow: Collection[str]
) -> LoadedParts:
    """Check the bundle's checksums and that each part fits this machine, then open them."""
    with ExitStack() as closing:
        folder = closing.enter_context(tempfile.TemporaryDirectory(prefix="routetune-"))
        contents = PartsContents.unpack(path, Path(folder), device, plugins)
        for part in contents.parts.values():
            part.require_fit(part.backend.describe(), allow)
        return contents.open(closing)
