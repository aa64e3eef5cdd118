"""Streams a multipart request to disk, and turns it into settings that name only its own files."""

import os
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from routetune.configs.disk import writing
from routetune.configs.errors import InputError, suggest
from routetune.configs.options import OPTIONS
from routetune.configs.settings import Settings, make_settings
from routetune.routes.expression import MOST_BYTES
from routetune.service.fields import FILES, FOLDERS, MODEL_FILES, REPEATED, SINGLE_FILES, STAGED

_MOST_PARTS = 2000
_LONGEST_NAME = 255


class UploadError(InputError):
    """The request's form is wrong."""


class Upload:
    """One request's files and fields. Feed it the body, piece by piece."""

    def __init__(self, folder: Path, content_type: str, allowed: tuple[str, ...]) -> None:
        kind, parameters = parse_options_header(content_type)
        if kind != b"multipart/form-data" or not parameters.get(b"boundary"):
            raise UploadError("Send multipart/form-data, with the ONNX file as `model`.")
        self.folder = folder
        self._allowed = allowed
        self._text: dict[str, list[bytearray]] = {}
        self._files: dict[str, list[Path]] = {}
        self._header = [b"", b""]
        self._disposition = b""
        self._sink: BinaryIO | bytearray | None = None
        self._parts = 0
        self._is_whole = False
        try:
            self._parser = MultipartParser(
                parameters[b"boundary"],
                {
                    "on_header_field": lambda data, start, end: self._add(0, data[start:end]),
                    "on_header_value": lambda data, start, end: self._add(1, data[start:end]),
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_part,
                    "on_part_data": lambda data, start, end: self._take(data[start:end]),
                    "on_part_end": self.close,
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise UploadError(f"The multipart boundary is wrong: {error}.") from None

    def feed(self, piece: bytes) -> None:
        try:
            with writing(self.folder):
                self._parser.write(piece)
        except FormParserError as error:
            raise UploadError(f"The multipart body is broken: {error}. Send it again.") from None

    def close(self) -> None:
        sink, self._sink = self._sink, None
        if sink is not None and not isinstance(sink, bytearray):
            with sink:
                sink.flush()
                os.fsync(sink.fileno())

    def model(self) -> Path:
        """The uploaded ONNX file."""
        self._require_whole()
        if len(self._files.get("model", ())) != 1:
            raise UploadError("Send exactly one ONNX file as `model`.")
        return self._files["model"][0]

    def staged_name(self) -> str | None:
        """The name of a model that was sent ahead, if the request gives one."""
        self._require_whole()
        names = [part.decode(errors="replace") for part in self._text.get(STAGED, ()) if part]
        if names and (len(names) > 1 or not self._files.keys().isdisjoint(MODEL_FILES)):
            raise UploadError(f"Send one `{STAGED}`, or `model` and its `weights`, but not both.")
        return names[0] if names else None

    def settings(self, model: Path) -> Settings:
        """What the request asks of this model."""
        options: dict[str, object] = {"model": model}
        for name, paths in self._files.items():
            if name in FOLDERS:
                options[name] = self.folder / name
            elif name in SINGLE_FILES:
                if len(paths) > 1:
                    raise UploadError(f"Send only one file as `{name}`.")
                options[name] = paths[0]
        for name, parts in self._text.items():
            texts = [part.decode(errors="replace").strip() for part in parts]
            written = [text for text in texts if text]
            if written and name != STAGED:
                options[name] = _option(name, written)
        return make_settings(None, options)

    def _require_whole(self) -> None:
        if not self._is_whole:
            raise UploadError("The upload was cut off. Send it again.")

    def _add(self, index: int, data: bytes) -> None:
        self._header[index] += data
        if len(self._header[index]) > MOST_BYTES:
            raise UploadError("A part's header is too long. Shorten its file name.")

    def _end_header(self) -> None:
        if self._header[0].lower() == b"content-disposition":
            self._disposition = self._header[1]
        self._header = [b"", b""]

    def _begin_part(self) -> None:
        parameters: Mapping[bytes, bytes] = parse_options_header(self._disposition)[1]
        self._disposition = b""
        self._parts += 1
        name = parameters.get(b"name", b"").decode(errors="replace").replace("-", "_")
        filename = parameters.get(b"filename")
        if self._parts > _MOST_PARTS:
            raise UploadError(f"A request has at most {_MOST_PARTS} parts. Send fewer samples.")
        if name not in self._allowed:
            raise UploadError(
                f"A request cannot set '{name[:100]}'.{suggest(name, self._allowed)} It takes "
                f"{', '.join(self._allowed)}."
            )
        if name not in FILES:
            self._sink = bytearray()
            self._text.setdefault(name, []).append(self._sink)
        elif filename is None:
            raise UploadError(f"'{name}' must be an uploaded file: a request can name no path.")
        elif filename:  # A browser sends an empty name for a field that has no file.
            self._open(name, filename.decode(errors="replace"))

    def _open(self, field: str, filename: str) -> None:
        """Weights keep the names that the model knows them by, so folders are allowed."""
        parts = PurePosixPath(filename).parts[-1 if field == "model" else 0 :]
        is_plain = all(p not in ("/", "..") and len(p.encode()) <= _LONGEST_NAME for p in parts)
        if not (parts and is_plain) or "\0" in filename or len(parts) > 8:
            raise UploadError(f"'{filename[:200]}' is not a plain, relative file name. Rename it.")
        path = self.folder.joinpath("model" if field == "weights" else field, *parts)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._sink = path.open("xb")
        except (FileExistsError, NotADirectoryError):
            raise UploadError(f"Two files are called '{filename}'. Rename one.") from None
        self._files.setdefault(field, []).append(path)

    def _take(self, data: bytes) -> None:
        if isinstance(self._sink, bytearray):
            self._sink += data
            if len(self._sink) > MOST_BYTES:
                raise UploadError("A setting is over 64 KiB. Shorten it.")
        elif self._sink is not None:
            self._sink.write(data)

    def _end(self) -> None:
        self._is_whole = True


def _option(name: str, written: list[str]) -> object:
    names_code = any(":" in each.rpartition("=")[2] for each in written)
    if OPTIONS[name].kind.may_name_code and names_code:
        raise UploadError(f"A request can name no Python function. Choose a built-in {name}.")
    if name not in REPEATED and len(written) > 1:
        raise UploadError(f"'{name}' is given twice. Keep one.")
    return written if name in REPEATED else written[0]
