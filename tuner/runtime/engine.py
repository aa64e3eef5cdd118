"""Runs a bundle's engine in the caller's own process."""

import tempfile
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from routetune.configs import values
from routetune.configs.errors import MachineError
from routetune.configs.values import PathLike
from routetune.evaluators.backends import dlpack
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.errors import ModelError, RouteFailure
from routetune.evaluators.generation.opening import open_loop
from routetune.evaluators.generation.sampling import Sampling
from routetune.evaluators.model.tensors import Array
from routetune.runtime import parts_contents, prompts
from routetune.runtime.contents import Contents
from routetune.runtime.embedding import Embedder
from routetune.runtime.generator import Generator
from routetune.runtime.inputs import checked, profile_for
from routetune.runtime.parts import LoadedParts
from routetune.runtime.transcribing import CtcTranscriber
from routetune.storage import bundle


class LoadedEngine:
    """A bundle's engine, open in this process. Threads may share it, and their calls queue."""

    def __init__(
        self,
        contents: Contents,
        folder: "tempfile.TemporaryDirectory[str]",
        *,
        any_shape: bool = False,
    ) -> None:
        self.manifest = contents.manifest_json
        self._info = contents.manifest.info
        self._folder = folder
        self._lock = threading.Lock()
        self._tokenizer = contents.folder / bundle.TOKENIZER
        self._generator: Generator | None = None
        self._embedder: Embedder | None = None
        self._transcriber: CtcTranscriber | None = None
        self._any_shape = any_shape
        options = contents.manifest.run_settings
        try:
            runner = contents.backend.open(contents.engine, options, contents.kernels)
        except RouteFailure as failure:
            raise MachineError(f"{contents.path} did not open: {failure}.") from None
        self._runner: Runner | None = runner

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the outputs by name. Shapes must lie in a range that the engine was gated over.

        With TensorRT, arrays on the GPU are taken through DLPack, and the outputs then stay there.
        """
        on_gpu = {name: value for name, value in inputs.items() if dlpack.is_on_gpu(value)}
        on_host = {name: value for name, value in inputs.items() if name not in on_gpu}
        with self._lock:
            runner = self._open_runner()
            borrowed = {name: runner.borrow(name, value) for name, value in on_gpu.items()}
            on_device = {name: tensor for name, (tensor, _) in borrowed.items()}
            tensors = checked(self._info, on_host, on_device)
            profile = profile_for(
                self._info, tensors, any_shape=self._any_shape and runner.takes_any_shape
            )
            try:
                outputs: dict[str, Any] = runner.infer(tensors, profile)
            except RouteFailure as failure:
                raise MachineError(f"The call failed: {failure}.") from None
            return outputs

    def embed(self, texts: str | Iterable[str]) -> Array:
        """Return an array with a row for each text. A lone text gives its one vector."""
        with self._lock:
            self._open_runner()
            if self._embedder is None:
                self._embedder = Embedder(Path(self._folder.name), self._info, self.run)
        return self._embedder.embed(texts)

    def transcribe(
        self, audio: Any, *, sample_rate: int | None = None, language: str | None = None
    ) -> Any:
        """Return the text of a file, of its bytes or of an array of samples; a list for a list."""
        with self._lock:
            self._open_runner()
            if self._transcriber is None:
                self._transcriber = CtcTranscriber(Path(self._folder.name), self._info, self.run)
        if language is not None:
            raise ModelError("A CTC model has no choice of language. Leave language out.")
        return self._transcriber.transcribe(audio, sample_rate)

    def generate(
        self,
        prompt: Any,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Any = None,
        raw: bool = False,
    ) -> Any:
        """Return a decoder's answer: new token ids for ids, text for text, and a list for a list.

        It ends after `max_new_tokens`, by default when the context is full, or at a `stop`: token
        ids or texts, beside the model's own end token, which `stop=[]` turns off. Ids include the
        stop, and text does not. An instruct model takes a text as a user's message, unless `raw`.
        """
        given, is_list = prompts.split(prompt)
        sampling = Sampling(temperature, top_k, top_p, seed)
        generator = self._open_generator()
        whole = generator.whole(generator.answers(given, max_new_tokens, sampling, stop, raw=raw))
        return whole if is_list else whole[0]

    def stream(
        self,
        prompt: Any,
        *,
        max_new_tokens: int | None = None,
        temperature: float = 0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: Any = None,
        raw: bool = False,
    ) -> Iterator[Any]:
        """Yield what `generate` returns, token by token. For a list, yield (place, token) pairs."""
        given, is_list = prompts.split(prompt)
        sampling = Sampling(temperature, top_k, top_p, seed)
        generator = self._open_generator()
        pairs = generator.read(generator.answers(given, max_new_tokens, sampling, stop, raw=raw))
        return pairs if is_list else (piece for _, piece in pairs)

    def close(self) -> None:
        """Free the engine, and remove its unpacked files."""
        with self._lock:
            if self._generator is not None:
                self._generator.loop.close()
            if self._runner is not None:
                self._runner.close()
            self._generator = None
            self._runner = None
            self._folder.cleanup()

    def _open_runner(self) -> Runner:
        if self._runner is None:
            raise ModelError("This engine is closed. Load its bundle again.")
        return self._runner

    def _open_generator(self) -> Generator:
        if self._info.decoder is None:
            raise ModelError(
                "This bundle was not tuned as a decoder with a cache, so it cannot generate. "
                "Call `run` instead."
            )
        if self._generator is not None:  # Without the lock, which is held during each step.
            return self._generator
        with self._lock:
            if self._generator is None:
                try:
                    loop = open_loop(self._open_runner(), self._info)
                except RouteFailure as failure:
                    raise MachineError(f"Generation could not start: {failure}.") from None
                self._generator = Generator(loop, self._advance, self._info, self._tokenizer)
            return self._generator

    def _advance(self) -> None:
        with self._lock:
            self._open_runner()
            assert self._generator is not None
            self._generator.loop.advance()


def load(
    path: PathLike,
    *,
    device: str | None = None,
    plugins: Sequence[PathLike] = (),
    allow: Collection[str] = (),
) -> LoadedEngine | LoadedParts:
    """Check a bundle's checksums and that it fits this machine, then open its engine.

    An engine is native code: load only bundles that you trust. `allow` names differences to
    accept, from "runtime", "device" and "driver". With "shapes", an ONNX Runtime engine also runs
    shapes that it was not gated for.
    """
    source, libraries = Path(path).expanduser(), [values.path(each) for each in plugins]
    if bundle.has_parts(source):
        return parts_contents.load(source, device, libraries, allow)
    folder = tempfile.TemporaryDirectory(prefix="routetune-")
    try:
        contents = Contents.unpack(source, Path(folder.name), device, libraries)
        contents.require_fit(contents.backend.describe(), allow)
        return LoadedEngine(contents, folder, any_shape="shapes" in allow)
    except BaseException:
        folder.cleanup()
        raise
