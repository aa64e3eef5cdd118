"""Streams a multipart request to disk, and turns it into settings that name only its own files."""

import filecmp
import os
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from routetune.configs.disk import writing
from routetune.configs.errors import InputError, suggest
from routetune.configs.options import OPTIONS
from routetune.configs.settings import Settings, make_settings
from routetune.evaluators.model import layout
from routetune.routes.expression import MOST_BYTES
from routetune.service import fields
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

    def texts(self, name: str) -> list[str]:
        """What is written in a text field, each time that it is given."""
        self._require_whole()
        written = (part.decode(errors="replace").strip() for part in self._text.get(name, ()))
        return [text for text in written if text]

    def take(
        self, field: str, files: Mapping[str, Path], place: Callable[[Path, Path], None]
    ) -> None:
        """Add files that the server has already, as if they had been sent. Those that were stay."""
        for name, source in files.items():
            if field in fields.BESIDE_THE_MODEL and (self.folder / "model" / name).exists():
                continue
            with writing(self.folder):
                target = self._new_file(field, name)
                target.unlink()
                place(source, target)

    def model(self) -> Path:
        """The uploaded ONNX file, or the folder of a model in parts."""
        self._require_whole()
        sent, folder = self._files.get("model", []), self.folder / "model"
        if len(sent) > 1 and layout.files_in(folder):
            return folder
        if len(sent) != 1:
            raise UploadError(
                "Send exactly one ONNX file as `model`, or the parts of one as Optimum names "
                "them: encoder_model.onnx, decoder_model.onnx and so on."
            )
        return sent[0]

    def staged_name(self) -> str | None:
        """The name of a model that was sent ahead, if the request gives one."""
        names = self.texts(STAGED)
        if names and (len(names) > 1 or not self._files.keys().isdisjoint(MODEL_FILES)):
            raise UploadError(f"Send one `{STAGED}`, or `model` and its `weights`, but not both.")
        return names[0] if names else None

    def settings(self) -> Settings:
        """What the request asks."""
        options: dict[str, object] = {"model": self.model()}
        for name, paths in self._files.items():
            if name in FOLDERS:
                options[name] = self.folder / ("model" if name == "processor" else name)
            elif name in SINGLE_FILES:
                if len(paths) > 1:
                    raise UploadError(f"Send only one file as `{name}`.")
                options[name] = paths[0]
        for name in self._text:
            if name in fields.TEXT and (written := self.texts(name)):
                options[name] = _option(name, written)
        return make_settings(None, options | self._labels_among_samples())

    def _labels_among_samples(self) -> dict[str, object]:
        """A folder of samples may hold their labels. That copy is named, so it is no sample."""
        samples = self._files.get("inputs", [])
        for labels in self._files.get("labels", ()):
            for path in samples:
                if path.name == labels.name and filecmp.cmp(path, labels, shallow=False):
                    return {"labels": path} | ({"inputs": path} if len(samples) == 1 else {})
        return {}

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
            self._sink = self._new_file(name, filename.decode(errors="replace")).open("wb")

    def _new_file(self, field: str, filename: str) -> Path:
        """Weights keep the names that the model knows them by, so folders are allowed."""
        parts = PurePosixPath(filename).parts[-1 if field == "model" else 0 :]
        is_plain = all(p not in ("/", "..") and len(p.encode()) <= _LONGEST_NAME for p in parts)
        if not (parts and is_plain) or "\0" in filename or len(parts) > 8:
            raise UploadError(f"'{filename[:200]}' is not a plain, relative file name. Rename it.")
        path = self.folder.joinpath("model" if field in fields.BESIDE_THE_MODEL else field, *parts)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(exist_ok=False)
        except (FileExistsError, NotADirectoryError):
            raise UploadError(f"Two files are called '{filename}'. Rename one.") from None
        self._files.setdefault(field, []).append(path)
        return path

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
