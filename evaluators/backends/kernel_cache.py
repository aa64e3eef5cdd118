"""The file beside an engine that keeps what was compiled or chosen as it opened."""

from pathlib import Path

import msgspec

from routetune.configs.atomic import cache_file

TENSORRT = "tensorrt"
"""The entry of TensorRT-RTX's runtime cache. A file with no other is just that cache."""
_MAGIC = b"routetune cache\n"


class KernelCache:
    """Entries by name. Any of them can be made again."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._entries = _read(path.read_bytes()) if path.exists() else {}
        self._is_saved = True

    def get(self, name: str) -> bytes:
        """Empty if there is none."""
        return self._entries.get(name, b"")

    def put(self, name: str, content: bytes) -> None:
        self._entries[name] = content
        self._is_saved = False

    def save(self) -> None:
        """Write it, if it has changed."""
        if self._is_saved:
            return
        is_plain = self._entries.keys() == {TENSORRT}
        with cache_file(self._path) as file:
            file.write(
                self.get(TENSORRT) if is_plain else _MAGIC + msgspec.msgpack.encode(self._entries)
            )
        self._is_saved = True


def _read(content: bytes) -> dict[str, bytes]:
    if not content.startswith(_MAGIC):
        return {TENSORRT: content}
    try:
        return msgspec.msgpack.decode(content[len(_MAGIC) :], type=dict[str, bytes])
    except msgspec.DecodeError:  # It is not synced, so a power cut may leave half of it.
        return {}
