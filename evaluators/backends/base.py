"""What a back end is."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from routetune.evaluators.backends.results import Layer
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.routes.knobs import Catalog, Knob, Stage

if TYPE_CHECKING:
    from routetune.evaluators.model.tensors import Tensors

Options = Mapping[str, str]

CUDA_GRAPH = Knob("cuda_graph", Stage.RUN, "on", ("on", "off"), "Replay each call as a CUDA graph")
STREAMS = Knob(
    "streams",
    Stage.RUN,
    "1",
    ("1", "2", "4"),
    "Calls in flight at once",
    integers=range(1, 65),
    automatic=False,
)


@dataclass(frozen=True)
class Machine:
    """What a probe of one back end found."""

    backend: str
    device: str
    problem: str | None = None
    """Why engines cannot run here, and the fix."""
    version: str | None = None
    """The runtime's. None if it is not installed."""
    hardware: str = ""
    cores: int = 1
    driver: str = ""
    compute_capability: int | None = None
    """As one number: 90 for 9.0. None without a GPU."""
    gpu_uuid: str | None = None
    free_device_bytes: int | None = None
    native_knobs: str = ""
    features: Sequence[str] = ()
    lacks: tuple[str, ...] = ()
    """Features that a runtime is taken to have, and this one was found to be without."""


@dataclass(frozen=True)
class Fusion:
    """What one level of `fusion` comes to."""

    rewrites: tuple[str, ...] = ()
    options: Options = field(default_factory=dict)
    """For `Backend.build`."""
    run_options: Options = field(default_factory=dict)
    """For `Backend.open`."""


@dataclass(frozen=True)
class TritonServing:
    """How Triton Inference Server runs a back end's engine."""

    platform: str
    has_profiles: bool
    """Whether the engine holds optimisation profiles, and knows which inputs are shapes."""
    optimization: Mapping[str, object]
    """The `optimization` message of its config."""
    parameters: Options = field(default_factory=dict)
    caveats: Sequence[str] = ()
    """Where Triton will not run it as it was measured."""

    @property
    def has_defaults(self) -> bool:
        """Whether a request may leave out an input that has a default. A plan holds none."""
        return not self.has_profiles


class Backend(Protocol):
    """A runtime that builds and runs engines. It is small and picklable.

    `describe`, `probe`, `build`, `open` and `layers` load the runtime, so only workers call them.
    The rest are its traits, which other code asks in place of testing its name.
    """

    name: str
    device: str
    oldest_opset: int
    engine_suffix: str
    """How an engine's file name ends, without the dot."""
    has_own_operators: bool = False
    """Whether it may run, with no plugin, an operator that the reference does not know."""
    takes_kernels: bool = False
    """Whether its engines can leave regions to the kernels in `kernels/`."""
    advice_if_nothing_builds: Sequence[str] = ()
    """What the user can do when it built no route at all."""

    @property
    def builds_in_parallel(self) -> bool:
        return True

    @property
    def compiles_each_shape(self) -> bool:
        """Whether an open engine compiles kernels in the first call at a shape."""
        return False

    def refusal(self, model: ModelInfo) -> str | None:
        """Why it cannot take this model, and the fix. None if it can."""

    def install_warnings(self) -> list[str]:
        """What is amiss in how the runtime is installed."""
        return []

    def cuda_12_fix(self) -> str | None:
        """What to do with a driver that runs only CUDA 12. None if what is installed suits that."""

    def build_commands(self, model: ModelInfo, options: Options, exported: Path) -> list[str]:
        """Commands of the runtime's own tools that build an exported model with these options."""
        return []

    def engine_needs(self, engine: Path, options: Options) -> list[str]:
        """What a program that opens this engine itself must do, or have, to get what was measured.

        The runtime's version, the hardware and the run knobs are stated apart from these.
        """

    def triton_serving(self, options: Options) -> TritonServing:
        """How Triton runs an engine with these run options."""

    def knobs(self, machine: Machine) -> Catalog:
        """`fusion`, `precision`, and the build and run knobs that can act here."""

    def fusion(self, level: str, machine: Machine) -> Fusion:
        """What this value of the `fusion` knob comes to."""

    def describe(self) -> Machine:
        """What is installed, and on which device."""

    def probe(self) -> Machine:
        """The same, after a tiny model has been run to see that it works."""

    def build(
        self, model: Path, options: Options, profiles: Sequence[Profile], engine: Path
    ) -> None:
        """Write the engine, with any weights file beside it, or raise RouteFailure."""

    def open(self, engine: Path, options: Options, cache: Path) -> Runner:
        """`cache` is where compiled kernels are kept between opens, if the back end has any."""

    def layers(
        self,
        model: Path,
        options: Options,
        profiles: Sequence[Profile],
        inputs: "Tensors",
        number: int,
        scratch: Path,
    ) -> list[Layer]:
        """Build the model with profiling on, and time each layer in the profile of that number.

        `options` has both stages'.
        """


def precision_knob(native: Sequence[str], on_request: Sequence[str] = ()) -> Knob:
    """The `precision` knob of a back end that computes in these types."""
    return Knob(
        "precision",
        Stage.REWRITE,
        "fp32",
        tuple(native),
        "The type to compute in. `mixed` leaves out the nodes that break the gate",
        on_request=tuple(on_request),
        leading=True,
    )


def gpu_precisions(machine: Machine) -> list[str]:
    """The types that the GPU has tensor cores for. All, if there is no GPU."""
    since = {"fp32": 0, "fp16": 0, "bf16": 80, "int8": 75, "fp8": 89}
    capability = machine.compute_capability
    return [name for name, first in since.items() if capability is None or capability >= first]
