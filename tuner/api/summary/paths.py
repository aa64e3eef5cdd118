"""Cuts the paths in a sweep's messages down to the names that its user knows."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from routetune.configs.flags import changed_options
from routetune.configs.settings import Settings

_ABSOLUTE = re.compile(r"(?:^|=)(/.*)")


def remover(settings: Settings, work_folder: Path) -> Callable[[str], str]:
    """Only folders that the sweep is known to use are cut, since nodes' names look like paths."""
    files = (*_paths(settings), *_paths(settings.as_given()))
    folders = {str(work_folder), *(str(path.parent) for path in files)} - {"/"}
    longest_first = sorted(folders, key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, longest_first))})/")
    return lambda text: pattern.sub("", text) if "/" in text else text


def _paths(settings: Settings) -> Iterator[Path]:
    for word in (str(settings.model), *(word for _, word in changed_options(settings))):
        if found := _ABSOLUTE.search(word):
            yield Path(found[1])
