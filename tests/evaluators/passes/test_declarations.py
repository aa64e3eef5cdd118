import subprocess
import sys
from dataclasses import fields

import pytest

from routetune.evaluators import passes
from routetune.evaluators.passes import declarations
from routetune.evaluators.passes.traits import Load, Prior


def read(folder, monkeypatch, **sources):
    for name, source in sources.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.setattr(declarations, "_FOLDER", folder)
    return declarations.declared.__wrapped__()


def test_what_is_read_from_the_source_is_what_each_pass_has():
    declared = {**passes.rewrites(), **passes.precisions()}
    assert {"gelu", "static_cache", "fp16", "int4-weights"} <= declared.keys()
    for name, traits in declared.items():
        for field in fields(traits):
            assert getattr(passes.named(name), field.name) == getattr(traits, field.name)


def test_a_file_is_all_that_a_pass_needs(tmp_path, monkeypatch):
    late = (
        'PASS = Pattern(\n    name="a",\n    order=9,\n    cpu=Prior.LIKELY,\n    match=f(),\n)\n'
    )
    found = read(tmp_path, monkeypatch, a=late, b='PASS = Preparation(name="b", order=1, run=f)\n')
    assert list(found) == ["b", "a"]
    assert found["a"].traits.cpu is Prior.LIKELY


@pytest.mark.parametrize(
    ("traits", "message"), [("name=NAME", "as a literal"), ('name="a"', "a name that another has")]
)
def test_a_declaration_that_cannot_be_used_is_refused(tmp_path, monkeypatch, traits, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, monkeypatch, a='P = Pattern(name="a")', b=f"P = Pattern({traits})")


def test_traits_need_no_onnx_library():
    program = (
        "import sys; from routetune.evaluators.backends import catalog;"
        "catalog.passes.rewrites(); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"onnx", "onnx_ir", "onnxscript"} & set(modules)


@pytest.mark.parametrize(
    ("name", "on_cpu", "loads", "prior"),
    [
        ("gelu", True, [Load.PRODUCTS], Prior.LIKELY),
        ("gelu", True, [Load.WEIGHTS, Load.PRODUCTS], Prior.POSSIBLE),
        ("rms_norm", False, [], Prior.LIKELY),
        ("int8-weights", False, [], Prior.ON_REQUEST),
        ("int8-weights", True, [Load.WEIGHTS], Prior.LIKELY),
        ("int8-dynamic", False, [], Prior.NEVER),
    ],
)
def test_a_prior_depends_on_the_device_and_the_load(name, on_cpu, loads, prior):
    assert passes.named(name).prior(on_cpu, [*loads, Load.OTHER]) is prior
