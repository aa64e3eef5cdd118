"""Streams the user's samples from their files and functions, one at a time."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from routetune.configs.settings import Settings
from routetune.configs.sources import Source
from routetune.evaluators.data.samples import formats, layout
from routetune.evaluators.data.samples.layout import Wanted
from routetune.evaluators.data.samples.raw import RawFiles
from routetune.evaluators.data.samples.reading import Hint, RawSample
from routetune.evaluators.errors import some
from routetune.evaluators.model import shapes
from routetune.evaluators.model.specs import TensorSpec
from routetune.evaluators.model.tensors import Tensors


class Reader:
    """Reads samples for one model, and keeps notes on what it assumed and what it left unread."""

    def __init__(
        self, settings: Settings, inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec]
    ) -> None:
        self.inputs = Wanted(inputs, "input", [spec.name for spec in outputs], settings.labels)
        self.outputs = Wanted(outputs, "output", [spec.name for spec in inputs], settings.labels)
        self._settings = settings
        self._raw_files = RawFiles()
        self._unread: dict[str, list[Path]] = {}

    @property
    def notes(self) -> list[str]:
        """What the user should know of the reading so far."""
        notes = [
            f"These files in {folder} are not samples, and were not read: "
            f"{some([str(file.relative_to(folder)) for file in files])}."
            for folder, files in self._unread.items()
            if files
        ]
        return notes + self._raw_files.notes

    def stored(self, sources: Sequence[Source], wanted: Wanted) -> Iterator[RawSample]:
        """Each sample as it was stored, unchecked."""
        for source in sources:
            if source.function:
                for origin, tensors in formats.read_yielded(source.function, wanted):
                    yield RawSample(origin, tensors)
            elif source.files:
                tensors = {name: formats.read_tensor(Path(f)) for name, f in source.files.items()}
                yield RawSample(", ".join(source.files.values()), tensors, partial=True)
            else:
                found = layout.find(Path(source.path), wanted)
                self._unread[source.path] = found.unread
                for group in found.groups:
                    for origin, tensors in formats.read_group(group, wanted.names):
                        yield RawSample(origin, tensors)

    def checked(self, stored: RawSample, wanted: Wanted, hint: Hint) -> Tensors:
        """A sample's tensors, in the model's types."""
        tensors = stored.checked(wanted.specs, wanted.role, hint)
        self._raw_files.add(stored, tensors)
        return tensors

    def samples(self, sources: Sequence[Source]) -> Iterator[tuple[str, Tensors]]:
        """Each sample's label and inputs."""
        hint = shapes.Resolver(self.inputs.specs, shapes.requests(self._settings)[0]).known
        for stored in self.stored(sources, self.inputs):
            yield Path(stored.origin).name, self.checked(stored, self.inputs, hint)
