"""ONNX Runtime, on the CPU or with CUDA. Its engine is the optimised ONNX model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING

from routetune.evaluators.backends import probing
from routetune.evaluators.backends.base import (
    CUDA_GRAPH,
    STREAMS,
    Backend,
    Fusion,
    Machine,
    Options,
    TritonServing,
    gpu_precisions,
    precision_knob,
)
from routetune.evaluators.backends.ort import portability
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.backends.static_runner import with_own_inputs
from routetune.evaluators.model.plugins import is_for_onnxruntime
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.routes.knobs import Catalog, Knob, Stage, switch

if TYPE_CHECKING:
    from routetune.evaluators.model.tensors import Tensors

_TENSORRT_ONLY = ("opt_level", "tiling", "workspace", "aux_streams", "sparsity", "-")
_CUDA_KNOBS = (
    replace(CUDA_GRAPH, automatic=False),
    switch("tf32", Stage.RUN, "on", "Allow TF32 for fp32 products", automatic=False),
    switch("prefer_nhwc", Stage.RUN, "off", "Run convolutions with channels last"),
)
# Triton has its own numbers for the graph optimisation levels.
_TRITON_OPTIMISE_ALL = 0
_TRITON_OPTIMISE_NONE = 2
_TRITON_CUDA_PARAMETERS = {
    "tf32": {"key": "use_tf32", "value": "0"},
    "prefer_nhwc": {"key": "prefer_nhwc", "value": "1"},
}


def create(name: str, device: str, plugins: tuple[str, ...]) -> "OnnxRuntime":
    """The back end, as the registry asks for it."""
    return OnnxRuntime(device, plugins)


@dataclass(frozen=True)
class OnnxRuntime(Backend):
    """ONNX Runtime on one device."""

    device: str
    plugins: tuple[str, ...] = ()
    name = "onnxruntime"
    oldest_opset = 7  # That it has all the kernels for.
    engine_suffix = "onnx"

    def refusal(self, model: ModelInfo) -> str | None:
        for library in model.plugins:
            if not is_for_onnxruntime(library):
                return f"{library} has no operators for ONNX Runtime. Use a TensorRT back end"
        return None

    def install_warnings(self) -> list[str]:
        clash = wheel_clash()
        return [clash] if clash else []

    def cuda_12_fix(self) -> str | None:
        has_wheel = "onnxruntime-gpu" in probing.installed_wheels()
        needs = metadata.requires("onnxruntime-gpu") if has_wheel else None
        if not any("cu13" in need for need in needs or ()):
            return None
        return (
            "Update the driver to 580 or later, or use TensorRT: in routetune's folder, run "
            "pip install '.[tensorrt-cu12]'"
        )

    def engine_needs(self, engine: Path, options: Options) -> list[str]:
        if options.get("layout") == "on":
            needs = [
                "Open it with graph optimisation at ORT_ENABLE_ALL, the default: that lays it out "
                "for the CPU that loads it."
            ]
        else:
            needs = ["Open it with graph optimisation off: it is optimised already."]
        if oldest := portability.oldest_release(engine):
            needs.append(f"It loads in ONNX Runtime {oldest} and later.")
        if self.device == "cpu":
            return needs + portability.caveats(engine)
        return [*needs, "Its operators were chosen for CUDAExecutionProvider: list that one first."]

    def triton_serving(self, options: Options) -> TritonServing:
        optimization: dict[str, object] = {}
        parameters = {}
        caveats = []
        if self.device != "cpu":
            optimization["cuda"] = {"graphs": "cuda_graph" not in options}
            if "cuda_graph" not in options:
                caveats.append(
                    "Triton replays CUDA graphs only for TensorRT plans, so this may be slower."
                )
        lays_out = options.get("layout") == "on"
        optimization["graph"] = {
            "level": _TRITON_OPTIMISE_ALL if lays_out else _TRITON_OPTIMISE_NONE
        }
        changed = [pair for knob, pair in _TRITON_CUDA_PARAMETERS.items() if knob in options]
        if changed:
            accelerator = {"name": "cuda", "parameters": changed}
            optimization["execution_accelerators"] = {"gpu_execution_accelerator": accelerator}
        if "threads" in options:
            parameters["intra_op_thread_count"] = options["threads"]
        return TritonServing("onnxruntime_onnx", False, optimization, parameters, caveats)

    def knobs(self, machine: Machine) -> Catalog:
        refusals = dict.fromkeys(_TENSORRT_ONLY, "it belongs to TensorRT")
        if self.device == "cpu":
            refusals |= {knob.name: "it needs a GPU" for knob in _CUDA_KNOBS}
            levels: tuple[str, ...] = ("none", "basic", "extended", "all")
            precision = precision_knob(("fp32", "int8"), ("fp16", "bf16"))
            own = [precision, _threads(machine.cores)]
        else:
            refusals["threads"] = "it acts only on the CPU"
            levels = ("none", "basic", "all")  # `all` adds next to nothing to `extended` on CUDA.
            native = [name for name in gpu_precisions(machine) if not name.endswith("8")]
            own = [precision_knob(native), *_CUDA_KNOBS]
        fusion = Knob("fusion", Stage.REWRITE, "all", levels, "The graph optimisation level")
        return Catalog({knob.name: knob for knob in (fusion, *own, STREAMS)}, {}, refusals)

    def fusion(self, level: str, machine: Machine) -> Fusion:
        if self.device == "cpu" and level == "all":
            # What `all` adds is a layout for one vector width, which must not be saved.
            return Fusion(options={"fusion": "extended"}, run_options={"layout": "on"})
        return Fusion(options={} if level == "all" else {"fusion": level})

    def probe(self) -> Machine:
        return self.describe() if self.device == "cpu" else probing.try_out(self, self.describe())

    def describe(self) -> Machine:
        machine = probing.describe_device(Machine(self.name, self.device))
        try:
            import onnxruntime
        except ImportError as error:
            problem = f"onnxruntime cannot be imported ({error}). Install routetune again"
            return replace(machine, problem=wheel_clash() or problem)
        machine = replace(machine, version=onnxruntime.__version__)
        if self.device == "cpu" or machine.problem:
            return machine
        if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
            problem = "this onnxruntime has no CUDA provider. Replace it with onnxruntime-gpu"
            return replace(machine, problem=wheel_clash() or problem)
        return machine

    def build(
        self, model: Path, options: Options, profiles: Sequence[Profile], engine: Path
    ) -> None:
        from routetune.evaluators.backends.ort import building

        level = options.get("fusion", "all")
        is_decoder = [profile.name for profile in profiles] == ["prefill", "decode"]
        building.build(model, self.device, level, self.plugins, engine, is_decoder=is_decoder)

    def open(self, engine: Path, options: Options, cache: Path) -> Runner:
        from routetune.evaluators.backends.ort.cpu_runner import CpuRunner

        if self.device == "cpu":
            return with_own_inputs(CpuRunner(engine, options, self.plugins))
        from routetune.evaluators.backends.ort.cuda_runner import CudaRunner

        return with_own_inputs(CudaRunner(engine, self.device, options, self.plugins))

    def layers(
        self,
        model: Path,
        options: Options,
        profiles: Sequence[Profile],
        inputs: "Tensors",
        number: int,
        scratch: Path,
    ) -> list[Layer]:
        from routetune.evaluators.backends.ort import layers

        self.build(model, options, profiles, scratch / "engine")
        return layers.measure(model, scratch / "engine", self.device, options, self.plugins, inputs)


def wheel_clash() -> str | None:
    """Return the fix if several onnxruntime wheels are installed.

    Each installs the same files, so two of them leave a mixture.
    """
    names = probing.installed_wheels()
    flavours = ("", "-gpu", "-directml", "-openvino", "-rocm", "-training")
    wheels = [f"onnxruntime{flavour}" for flavour in flavours if f"onnxruntime{flavour}" in names]
    if len(wheels) < 2:
        return None
    return (
        f"{' and '.join(wheels)} are installed over each other. Run `pip uninstall -y "
        f"{' '.join(wheels)}`, then install only {wheels[1]}"
    )


def _threads(cores: int) -> Knob:
    fewer = [str(count) for count in (1, 2, 4, 8, 16, 32, 64) if count < cores]
    return Knob(
        "threads",
        Stage.RUN,
        "auto",
        ("auto", *fewer),
        "Threads for one call",
        integers=range(1, 1025),
    )
