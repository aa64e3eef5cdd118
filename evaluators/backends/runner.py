"""What an open engine is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Any

from routetune.evaluators.backends.results import Timing
from routetune.evaluators.errors import ModelError

if TYPE_CHECKING:
    from routetune.configs.values import Shapes
    from routetune.evaluators.backends.resident import DeviceTensor, Resident
    from routetune.evaluators.model.static_cache import InPlaceCache
    from routetune.evaluators.model.tensors import Array, Tensors


class Runner(ABC):
    """An open engine. Users, the gate and the timer all call it through `infer`."""

    notes: list[str]
    """Settings that could not take effect."""
    is_on_host = False
    """Whether it computes in the host's memory."""
    takes_any_shape = False
    """Whether it also runs shapes outside its profiles."""
    streams = 1
    """How many calls it runs at once."""
    calls_ahead = 0
    """How many more threads may be in `infer`, to make their copies meanwhile."""
    packed_tokens = 0
    """If it computes no padding: the most real tokens in a call, which may have any rows."""
    takes_packed = False
    """Whether it has `infer_packed`: it packs its tokens, and no output has a value for each."""
    has_pages = False
    """Whether it is a decoder that generates through `queue`, over pages on its GPU."""
    takes_joined = False
    """Whether an input of `infer` may be `Joined`."""
    optional_inputs: Collection[str] = ()
    """Those of the engine's inputs that a call may leave out."""
    static_cache: "InPlaceCache | None" = None
    """How it holds a decoder's cache, if it updates that in place."""
    on_compiling: "Callable[[int, Shapes], None] | None" = None
    """Is given the profile and the shapes of each call that had to wait for new kernels."""

    @abstractmethod
    def infer(self, inputs: Mapping[str, Any], profile: int = 0) -> dict[str, Any]:
        """Make one call. If any input is a `DeviceTensor`, the outputs stay on the device."""

    @abstractmethod
    def bind(self, inputs: "Tensors", profile: int = 0) -> None:
        """Get ready to repeat this call, in `time` or in `infer`.

        A GPU compiles its kernels, records its graph, and fills its outputs with NaN, so that a
        value which the call fails to write cannot pass the gate.
        """

    @abstractmethod
    def time(self, calls: int) -> Timing:
        """Repeat the bound call at least this many times, back to back."""

    @abstractmethod
    def resident(self) -> "Resident":
        """The engine on tensors that stay in its device's memory. Close it before the runner."""

    @abstractmethod
    def close(self) -> None:
        """Free the engine."""

    def borrow(self, name: str, array: Any) -> "tuple[DeviceTensor, object]":
        """Return where another library's array lies on the GPU, and what keeps it there."""
        raise ModelError(
            f"'{name}' is on a GPU, where only a TensorRT bundle without static_cache takes it. "
            "Copy it to the host."
        )

    def compile_for(self, profile: int, shapes: "Shapes") -> None:
        """Compile what `on_compiling` was told of, in this process or in an earlier one."""
        raise NotImplementedError

    def infer_packed(self, tokens: "Tensors", lengths: "Array") -> "Tensors":
        """Make one call on rows of these lengths, which lie end to end with no padding or mask."""
        raise NotImplementedError

    def infer_as_timed(self, inputs: "Tensors", profile: int = 0) -> "Tensors":
        """Bind a call and then make it, so that it runs just as `time` repeats it."""
        self.bind(inputs, profile)
        return self.infer(inputs, profile)
