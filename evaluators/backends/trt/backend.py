"""TensorRT 10, 11 and RTX as one back end, told apart by their features."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from routetune.evaluators.backends import probing, watch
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
from routetune.evaluators.backends.results import Layer
from routetune.evaluators.backends.runner import Runner
from routetune.evaluators.backends.static_runner import with_own_inputs
from routetune.evaluators.backends.trt import commands, editions, features
from routetune.evaluators.errors import some
from routetune.evaluators.kernels.libraries import installed
from routetune.evaluators.model.specs import ModelInfo, Profile
from routetune.routes.knobs import KERNELS, Catalog, Knob, Stage, switch
from routetune.routes.native import native_groups, native_knobs, unreadable_knobs

if TYPE_CHECKING:
    from routetune.evaluators.backends.paged.runner import DecoderRunner
    from routetune.evaluators.backends.steps.packed_runner import PackedRunner
    from routetune.evaluators.backends.trt.library import Library
    from routetune.evaluators.backends.trt.runner import TensorRTRunner
    from routetune.evaluators.model.tensors import Tensors

# TensorRT-RTX has failed to build a merged decoder's If.
_FOLDS = ("one_branch", "fold_constants", "fold_batchnorm")
_GRAPH_FUSION = {
    "none": Fusion(),
    "fold": Fusion(_FOLDS),
    "full": Fusion((*_FOLDS, "layer_norm", "rms_norm", "gelu")),
}
_NATIVE_FUSION = {
    "default": {},
    "low": dict.fromkeys(
        (
            *(f"-kgen:fuse_{kind}" for kind in ("copy", "reduction", "conv", "xpos")),
            *("-transpose_fusion", "-slice_fusion", "-late_h_fusion", "-peep:conv_h_fusion"),
        ),
        "off",
    ),
    "high": dict.fromkeys(
        ("-cask_fusion:fc_multi_outputs", "-match_ragged_mha", "-peep:match_gemv_mha"), "on"
    ),
}

_BUILDER_KNOBS = (
    Knob("opt_level", Stage.BUILD, "3", tuple("012345"), "How long the builder looks for kernels"),
    Knob("tiling", Stage.BUILD, "none", ("none", "fast", "moderate", "full"), "Tiling search"),
    Knob(
        "aux_streams",
        Stage.BUILD,
        "auto",
        ("auto", "0"),
        "Extra streams for branches within one call",
        integers=range(65),
    ),
    Knob(
        "workspace",
        Stage.BUILD,
        "auto",
        ("auto", "256", "1024", "4096"),
        "Scratch memory that layers may use, in MiB",
        integers=range(1, 1 << 20),
        automatic=False,
    ),
    switch("tf32", Stage.BUILD, "on", "Allow TF32 for fp32 products", automatic=False),
    switch("sparsity", Stage.BUILD, "off", "Use weights that are 2:4 sparse", automatic=False),
)
_8_BIT = ("int8", "fp8")


def create(name: str, device: str, plugins: tuple[str, ...]) -> "TensorRT":
    """The back end, as the registry asks for it."""
    return TensorRT(name, device, plugins)


@dataclass(frozen=True)
class TensorRT(Backend):
    """TensorRT or TensorRT-RTX, by its name, on one GPU."""

    name: str
    device: str
    plugins: tuple[str, ...] = ()
    oldest_opset = 9
    engine_suffix = "plan"
    has_own_operators = True
    takes_kernels = True
    advice_if_nothing_builds = (
        "TensorRT built none. Give any operators that it lacks with --plugin. To do without "
        "TensorRT, use --backend onnxruntime.",
    )

    @property
    def edition(self) -> editions.Edition:
        return editions.EDITIONS[self.name]

    @property
    def builds_in_parallel(self) -> bool:
        return not self.edition.times_kernels

    @property
    def compiles_each_shape(self) -> bool:
        return not self.edition.times_kernels

    def refusal(self, model: ModelInfo) -> str | None:
        if not model.unfit_for_tensorrt:
            return None
        return (
            "TensorRT refuses the asymmetric or unsigned quantization of "
            f"{some(model.unfit_for_tensorrt)}. Use --backend onnxruntime, or give the model as it "
            "was before it was quantized"
        )

    def cuda_12_fix(self) -> str | None:
        name, wheels = self.name, probing.installed_wheels()
        if f"{name}-cu13" not in wheels and wheels & {name, f"{name}-cu12"}:
            return None
        return (
            f"Run pip uninstall -y {name} {name}-cu13 {name}-cu13-bindings {name}-cu13-libs, "
            f"then in routetune's folder pip install '.[{self.edition.extra}-cu12]'"
        )

    def build_commands(self, model: ModelInfo, options: Options, exported: Path) -> list[str]:
        return commands.commands(self.edition, model, options, exported)

    def engine_needs(self, engine: Path, options: Options) -> list[str]:
        from routetune.evaluators.backends.steps.file import holds_steps

        if holds_steps(engine):
            return ["It has kernels, so only routetune runs it, with the [kernels] extra."]
        if options.get("version_compatible") == "on":
            return ["It holds the lean runtime: set engine_host_code_allowed before loading it."]
        if "version_compatible" in options:
            return ["A later TensorRT needs the lean runtime of the release that built it."]
        bound = "A plan loads only in the runtime version, and on the kind of GPU, that built it."
        return [bound, *self.edition.needs]

    def triton_serving(self, options: Options) -> TritonServing:
        optimization = {"cuda": {"graphs": "cuda_graph" not in options}}
        caveats = list(self.edition.triton_caveats)
        if options.get("version_compatible") == "on":
            caveats.append("Start Triton with --backend-config=tensorrt,version-compatible=true.")
        elif "version_compatible" in options:
            caveats.append("Triton loads no lean runtime, so it needs this release of TensorRT.")
        return TritonServing("tensorrt_plan", True, optimization, caveats=caveats)

    def knobs(self, machine: Machine) -> Catalog:
        native = native_knobs(machine.native_knobs)
        levels = tuple(_NATIVE_FUSION if native else _GRAPH_FUSION)
        fusion = Knob(
            "fusion",
            Stage.REWRITE,
            levels[0],
            levels,
            "TensorRT's own fusion knobs, together"
            if native
            else "The graph as given; constants and BatchNorm folded; norms and GELU fused too",
            automatic=bool(native),  # Otherwise each of its rewrites is a knob of its own.
        )
        refusals = {"threads": "TensorRT does not compute on CPU threads"}
        if not native:
            refusals["-"] = "only TensorRT 11.1 and later has native knobs"
        if "tiling" not in machine.features:
            refusals["tiling"] = "this TensorRT has no tiling optimisation"
        unreadable = unreadable_knobs(machine.native_knobs)
        refusals |= editions.lacked(machine) | unreadable
        on_any = (*_BUILDER_KNOBS, *features.DEPLOYMENT_KNOBS)
        builder = [
            replace(knob, automatic=False) if knob.name in self.edition.on_request else knob
            for knob in on_any
            if knob.name not in refusals
        ]
        graph = replace(CUDA_GRAPH, automatic=False)  # It only ever saves launch time.
        precision, notes = self._precision(machine)
        notes += tuple(f"{name} is left out: {why}." for name, why in unreadable.items())
        knobs = [fusion, precision, *builder, graph, STREAMS, *native]
        return Catalog({knob.name: knob for knob in knobs}, native_groups(native), refusals, notes)

    def _precision(self, machine: Machine) -> tuple[Knob, tuple[str, ...]]:
        """The knob, and a note on the values that it takes only when they are written out."""
        types = gpu_precisions(machine)
        pair = editions.release_of(machine), machine.compute_capability
        if pair not in self.edition.fails_at_8_bits:
            return precision_knob(types), ()
        floats = [each for each in types if each not in _8_BIT]
        return precision_knob(floats, on_request=_8_BIT), (editions.NO_8_BIT,)

    def fusion(self, level: str, machine: Machine) -> Fusion:
        """Every level lowers ONNX Runtime's own operators, which TensorRT refuses or misreads."""
        if level in _GRAPH_FUSION:
            lacked = editions.lacked(machine)
            parsed = (name for name in _GRAPH_FUSION[level].rewrites if name not in lacked)
            return Fusion(("standard_ops", *parsed))
        known = {knob.name for knob in native_knobs(machine.native_knobs)}
        options = {k: v for k, v in _NATIVE_FUSION[level].items() if k in known}
        return Fusion(("standard_ops",), options)

    def probe(self) -> Machine:
        return probing.try_out(self, self.describe())

    def describe(self) -> Machine:
        machine = probing.describe_device(Machine(self.name, self.device))
        try:
            library = self._library()
        except (ImportError, OSError) as error:
            return replace(
                machine,
                problem=f"{self.name} is not installed ({error}). In routetune's folder, run "
                f"pip install '.[{self.edition.extra}]'",
            )
        machine = library.describe(machine)
        problem = machine.problem or editions.plugin_problem(machine, self.plugins)
        return replace(machine, problem=problem, features=[*machine.features, *installed()])

    def build(
        self, model: Path, options: Options, profiles: Sequence[Profile], engine: Path
    ) -> None:
        engine.write_bytes(self._engine(model, options, profiles))

    def open(self, engine: Path, options: Options, cache: Path) -> Runner:
        return with_own_inputs(self._runner(engine.read_bytes(), options, cache))

    def layers(
        self,
        model: Path,
        options: Options,
        profiles: Sequence[Profile],
        inputs: "Tensors",
        number: int,
        scratch: Path,
    ) -> list[Layer]:
        with watch.off_the_gpu() if self.builds_in_parallel else nullcontext():
            # Only a detailed plan can tell which ONNX nodes each layer computes.
            plan = self._engine(model, {**options, "layer_info": "detailed"}, profiles)
            run_options = {**options, "cuda_graph": "off", "streams": "1"}
            runner = self._runner(plan, run_options, scratch / "cache")
        layers = runner.layers(inputs, number)
        runner.close()
        return layers

    def _library(self) -> "Library":
        from routetune.evaluators.backends.trt.library import load

        return load(self.name, self.plugins)

    def _runner(
        self, content: bytes | memoryview, options: Options, cache: Path
    ) -> "TensorRTRunner | PackedRunner | DecoderRunner":
        from routetune.evaluators.backends.paged.runner import DecoderRunner
        from routetune.evaluators.backends.steps.file import Steps, are_steps
        from routetune.evaluators.backends.steps.packed_runner import PackedRunner
        from routetune.evaluators.backends.trt.runner import TensorRTRunner

        file = Steps.decoded(content) if are_steps(content) else content
        if isinstance(file, Steps) and (file.packing or file.decoder):
            kind = PackedRunner if file.packing else DecoderRunner
            return kind(self._library(), self.device, file, options, cache)
        return TensorRTRunner(self._library(), self.device, file, options, cache)

    def _engine(
        self, model: Path, options: Options, profiles: Sequence[Profile]
    ) -> bytes | memoryview:
        """A list of steps if any region goes to a kernel, and else one plan."""
        if KERNELS in options:
            from routetune.evaluators.backends.steps import building

            build_plan = partial(self._plan, options=options, profiles=())
            # A shared plan's layers are named after the first block's nodes.
            shares = options.get("layer_info") != "detailed"
            if steps := building.build(model, profiles, build_plan, shares_plans=shares):
                return steps.encoded()
        return self._plan(model, options, profiles)

    def _plan(self, model: Path, options: Options, profiles: Sequence[Profile]) -> memoryview:
        from routetune.evaluators.backends.trt.building import build

        has_gpu = probing.has_driver()
        if has_gpu:
            from routetune.evaluators.backends import gpu

            gpu.use(self.device)
        return build(self._library(), model, options, profiles, for_this_gpu=has_gpu)
