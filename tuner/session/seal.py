"""Tells whether a stored workload is still whole, by the sizes that its files had."""

import msgspec

from routetune.configs.atomic import is_draft, replacing
from routetune.evaluators.data.samples.workload import Workload

_SIZES = "sizes"


def seal(workload: Workload) -> None:
    """Record the size of each file of a workload that has just been found whole."""
    files = (path for path in workload.folder.iterdir() if not is_draft(path) and path.is_file())
    by_name = {path.name: path.stat().st_size for path in sorted(files) if path.name != _SIZES}
    sizes = msgspec.json.encode(by_name)
    path = workload.folder / _SIZES
    if not path.exists() or path.read_bytes() != sizes:
        with replacing(path) as draft:
            draft.write_bytes(sizes)


def is_whole(workload: Workload) -> bool:
    """Whether it is stored, and none of its files is missing or cut short."""
    try:
        if not (workload.folder / _SIZES).exists():
            _open_every_sample(workload)
            return True
        sizes = msgspec.json.decode((workload.folder / _SIZES).read_bytes(), type=dict[str, int])
        return all((workload.folder / name).stat().st_size >= n for name, n in sizes.items())
    except (FileNotFoundError, EOFError, ValueError, msgspec.DecodeError):
        return False


def _open_every_sample(workload: Workload) -> None:
    for index, sample in enumerate(workload.samples):
        workload.inputs(index)
        if sample.gates:
            workload.reference(index)
