import json
import shlex
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import pytest

import routetune
from routetune.api.dry_run import dry_run
from routetune.api.trtexec import trtexec
from routetune.api.trtexec_settings import settings_for
from routetune.configs.errors import ConfigError
from routetune.configs.settings import make_settings
from routetune.evaluators.model.io_types import retype
from routetune.formats import trtexec_history
from routetune.formats.trtexec_cache import Cache
from routetune.formats.trtexec_flags import KNOWN, parse
from routetune.routes.fixed import with_fixed
from routetune.search.listening import ignore
from routetune.storage.folder import WorkFolder
from support import models, scripted
from support.knobs import CATALOG

ROOT = Path(__file__).parents[3]
LINES = (ROOT / "tests/data/trtexec-lines.txt").read_text().splitlines()
ON_CPU = {"backend": "onnxruntime", "device": "cpu"}


def read(flags):
    return parse(["--onnx=mlp.onnx", *shlex.split(flags)])


@pytest.mark.parametrize("line", [line for line in LINES if not line.startswith("#")])
def test_lines_that_people_write(line):
    flags, _, expected = line.partition(" =>")
    if expected.startswith(" refused: "):
        with pytest.raises(ConfigError, match=expected.removeprefix(" refused: ")):
            parse(shlex.split(flags))
        return
    settings = make_settings(None, parse(shlex.split(flags)).options)
    held = with_fixed(CATALOG, settings.fixed).fixed
    assert [f"{knob}={value}" for knob, value in held.items()] == expected.split()


def test_no_flag_has_two_meanings():
    assert len(KNOWN) == len(set(KNOWN))


def test_zero_sets_no_limit():
    command = read("--loadInputs=x:a --loadRefOutputs=y:b --accuracyThreshold=0 --tuningTimeOut=0")
    assert not command.options.keys() & {"threshold", "budget"}
    assert "default gate" in command.notes[0]


def test_a_missing_opt_shape_is_the_largest():
    assert (
        read("--minShapes=x:1x4,s: --maxShapes=x:8x4,s:").options["opt_shapes"] == "x:8x4,s:scalar"
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--inputIOFormats=fp16:hwc8", "layout must be chw"),
        ("--memPoolSize=tacticSharedMem:48K", "only the workspace"),
        ("--duration=-1", "zero or more"),
        ("--excludeLeanRuntime", "needs --versionCompatible"),
        ("--streams=2 --infStreams=4", "Two flags set streams"),
    ],
)
def test_values_that_cannot_be_honoured(flags, cause):
    with pytest.raises(ConfigError, match=cause):
        read(flags)


def test_a_precision_flag_applies_to_every_route_and_inert_flags_are_noted(mlp):
    command = read(
        "--fp16 --fp8 '--tuneBuildRoutes=fusion=none + threads=1' --noTF32 --dumpProfile"
    )
    document = dry_run(settings_for(command, ON_CPU, WorkFolder.at(".tune")))
    assert [route["precision"] for route in document["routes"]] == ["fp16", "fp16"]
    for said in ("of --fp8: onnxruntime cannot", "tf32=off has no effect", "of --dumpProfile"):
        assert any(said in note for note in document["notes"])


def test_a_plain_line_saves_an_engine_with_the_types_and_timing_asked_for(mlp, monkeypatch):
    scripted.install(monkeypatch.setattr)
    models.normal(4, 32).astype(np.float16).tofile("x.bin")
    flags = "--inputIOFormats=fp16:chw --outputIOFormats=chw --loadInputs=x:x.bin"
    command = read(f"{flags} --saveEngine=out.onnx --duration=42 --infStreams=2")
    result = trtexec(command, {}, Path(".tune").absolute(), ignore)
    graph = onnx.load("out.onnx").graph
    types = [(each.name, each.type.tensor_type.elem_type) for each in (*graph.input, *graph.output)]
    assert types == [("x", onnx.TensorProto.FLOAT16), ("y", onnx.TensorProto.FLOAT)]
    assert not Path("best_config.json").exists()
    with WorkFolder.at(".tune").ledger() as ledger:
        (finalist,) = ledger.sweep(result.id).finals.finalists
        assert ledger.trials(result.id)[0].run_options["streams"] == "2"
    assert sum(each.calls for each in finalist.rounds) >= 42_000  # Each reports 1 ms.


@pytest.mark.parametrize(
    ("inputs", "cause"), [(["int8"], "cannot be made int8"), (["fp16"] * 2, "one for each")]
)
def test_types_that_a_cast_cannot_give(inputs, cause):
    with pytest.raises(routetune.InputError, match=cause):
        retype(ir.from_proto(models.mlp()), inputs, ())


def test_a_retyped_output_still_feeds_later_nodes():
    text = "g (int64[2] x) => (int64[2] a, int64[2] b) {a = Neg(x) b = Add(a, a)}"
    model = ir.from_proto(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]>{text}'))
    assert retype(model, ["int32"], ["int32", None]) == ["'x' int32", "'a' int32"]
    outputs = models.run(ir.to_proto(model), {"x": np.array([1, 2], np.int32)})
    assert (outputs["a"].dtype, outputs["b"].tolist()) == (np.int32, [-2, -4])


def test_an_import_keeps_the_builder_flags_and_names_what_it_leaves_out():
    flags = "--staticPlugins=p.so --noTF32 --memPoolSize=workspace:1G --builderOptimizationLevel=5"
    argv = ["trtexec", "--onnx=m.onnx", *flags.split(), "--useDLACore=0", "--fp16"]
    settings = trtexec_history.settings_of(Cache({"tuning_expr": "-a=[0|1]", "argv": argv}, []))
    assert settings.fixed == {"tf32": "off", "workspace": "1024", "opt_level": "5"}
    assert settings.plugins == (str(Path("p.so").absolute()),)
    assert [note.split()[2] for note in settings.notes] == ["--useDLACore=0", "--fp16"]


def test_a_cache_continues_past_a_refused_flag_with_its_own_time_limit(mlp, monkeypatch):
    scripted.install(monkeypatch.setattr)
    header = {"tuning_expr": "micros=500", "argv": ["trtexec", "--onnx=mlp.onnx", "--directIO"]}
    Path("best_config.json").write_text(json.dumps(header))
    result = trtexec(parse(["--continue"]), {"trial_timeout": "2h"}, Path(".tune"), ignore)
    assert result.winner.route == {"micros": "500"}
    with WorkFolder.at(".tune").ledger() as ledger:
        record = ledger.sweep(result.id)
    assert record.settings.trial_timeout_s == 7200
    assert any("--directIO is left out" in note for note in record.notes)
