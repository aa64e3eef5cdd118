"""Works out which files in a folder make up which sample. No file is left out in silence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from routetune.evaluators.errors import ModelError, some
from routetune.evaluators.model.fingerprint import by_number, sample_files, visible_files
from routetune.evaluators.model.specs import TensorSpec

_ONNX_TEST_FILE = re.compile(r"(input|output)_\d+\.pb")


@dataclass(frozen=True)
class Wanted:
    """The tensors that samples are read for."""

    specs: Sequence[TensorSpec]
    role: str
    """Either "input" or "output"."""
    other_names: Sequence[str] = ()
    """Those of the other role, whose files may lie in the same folder."""
    labels: str | None = None
    """The file of labels, which may lie there too."""
    nameless: str | None = None
    """The tensor that an array without a name stands for, where several are required."""

    @property
    def names(self) -> list[str]:
        """Every tensor's name, in the model's order."""
        return [spec.name for spec in self.specs]

    @property
    def only_name(self) -> str | None:
        """The tensor that an array without a name stands for, if that is clear."""
        required = [spec.name for spec in self.specs if spec.default is None] or self.names
        return required[0] if len(required) == 1 else self.nameless


@dataclass(frozen=True)
class Group:
    """Either one file of whole samples, or the files of one sample's tensors."""

    origin: Path
    by_name: dict[str, Path] = field(default_factory=dict)
    by_position: tuple[Path, ...] = ()
    """The input_N.pb or output_N.pb files of ONNX's test data."""


@dataclass
class Layout:
    """The samples under one path."""

    groups: list[Group] = field(default_factory=list)
    unread: list[Path] = field(default_factory=list)
    is_mixed: bool = False
    """Whether a folder holds samples in several forms, of which version 0.1.0 read only one."""


def find(path: Path, wanted: Wanted) -> Layout:
    """Group the files under a path into samples, in order of name."""
    files = sample_files(path)
    folders: defaultdict[Path, list[Path]] = defaultdict(list)
    for file in files:
        if not (path.is_dir() and str(file) == wanted.labels):
            folders[file.parent].append(file)
    layout = Layout()
    for together in folders.values():
        _add_folder(layout, together, wanted, may_skip=path.is_dir())
    if not layout.groups:
        raise ModelError(
            f"{path} holds no {wanted.role}s. Save each sample there as an .npz, with numpy.savez."
        )
    # By stem, so that x.npy comes before x (1).npy and x-1.npy.
    layout.groups.sort(key=lambda group: by_number(_without_suffix(group.origin)))
    if path.is_dir():
        accounted = {*files, Path(wanted.labels or "")}
        layout.unread += [file for file in visible_files(path) if file not in accounted]
    return layout


def _without_suffix(path: Path) -> Path:
    return path if path.is_dir() else path.with_suffix("")


def _add_folder(layout: Layout, files: list[Path], wanted: Wanted, *, may_skip: bool) -> None:
    """Add the samples that lie directly in one folder."""
    only_json = all(file.suffix.lower() == ".json" for file in files)
    whole, numbered, tensors = [], [], []
    for file in files:
        suffix = file.suffix.lower()
        if suffix == ".npz" or (suffix == ".json" and (only_json or _is_polygraphy(file))):
            whole.append(file)
        elif suffix == ".json":
            layout.unread.append(file)
        elif _ONNX_TEST_FILE.fullmatch(file.name):
            if file.name.startswith(wanted.role):
                numbered.append(file)
        elif not (may_skip and _is_for_other_role(file, wanted)):
            tensors.append(file)
    of_tensors = list(_tensor_groups(tensors, wanted))
    layout.groups += [*map(Group, whole), *of_tensors]
    if numbered:
        layout.groups.append(Group(_origin(numbered, files), by_position=tuple(numbered)))
    forms = len({file.suffix.lower() for file in whole}) + bool(numbered) + bool(tensors)
    has_named = any(name_of(file, wanted.names) for file in tensors)
    layout.is_mixed |= forms > 1 or (has_named and len(of_tensors) > 1)


def _tensor_groups(files: list[Path], wanted: Wanted) -> Iterator[Group]:
    """One sample if each file is named after a tensor of its own, or else a sample for each."""
    names = [name_of(file, wanted.names) for file in files]
    by_name = {name: file for name, file in zip(names, files, strict=True) if name}
    if files and len(by_name) == len(files):
        yield Group(_origin(files, files), by_name)
    elif wanted.only_name and by_name.keys() <= {wanted.only_name}:
        yield from (Group(file, {wanted.only_name: file}) for file in files)
    elif files:
        strays = [file.name for file in files if file not in by_name.values()]
        raise ModelError(
            f"{files[0].parent} holds {some(strays)}, and it is not clear which sample and which "
            f"{wanted.role} that is. The {wanted.role}s are {some(wanted.names)}. Save each sample "
            "as an .npz, or in a folder of its own with a file named after each tensor."
        )


def _origin(own: list[Path], neighbours: list[Path]) -> Path:
    return own[0].parent if len(neighbours) > 1 else own[0]


def _is_for_other_role(file: Path, wanted: Wanted) -> bool:
    return not name_of(file, wanted.names) and bool(name_of(file, wanted.other_names))


def _is_polygraphy(file: Path) -> bool:
    """Beside other files, JSON is often only a description of them."""
    with file.open("rb") as opened:
        return re.search(rb'"(array|lst|polygraphy_class)"\s*:', opened.read(4096)) is not None


def name_of(file: Path, names: Sequence[str]) -> str | None:
    """The tensor that a file is named after. What a file's name cannot hold is an underscore."""
    if file.stem in names:
        return file.stem
    alike = [name for name in names if re.sub(r"\W", "_", name) == re.sub(r"\W", "_", file.stem)]
    return alike[0] if len(alike) == 1 else None
