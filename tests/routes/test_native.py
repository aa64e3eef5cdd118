import pytest

from routetune.evaluators.backends.trt.backend import TensorRT
from routetune.routes.errors import RouteError
from routetune.routes.expression import parse
from routetune.routes.native import native_knobs
from support.knobs import CATALOG, DOCUMENT, MACHINE, ROWS


def test_every_knob_takes_its_default_and_listed_values_and_no_junk():
    knobs = native_knobs(DOCUMENT)
    assert len(knobs) == 215
    for knob, row in zip(knobs, ROWS, strict=True):
        listed = [v for v in row["values"].strip("[]").split("|") if v != "..." and "int" not in v]
        for value in (row["default"], *listed):
            assert parse(f"{knob.name}={value}", CATALOG).count == 1
        with pytest.raises(RouteError, match="has no value 'junk'"):
            parse(f"{knob.name}=junk", CATALOG)


def test_an_open_range_needs_values_and_checks_them():
    name = next(row["option"] for row in ROWS if row["values"] == "int")
    assert parse(f"{name}=[1..4]", CATALOG).count == 4
    for text, cause in [(name, "open range"), (f"{name}=9999999999", "no value")]:
        with pytest.raises(RouteError, match=cause):
            parse(text, CATALOG)


def test_groups_leave_out_knobs_that_assert_something_of_the_graph():
    names = {knob.name for knob in parse("@native", CATALOG).knobs}
    assert "-conv_lowering" in names
    assert "-mha_fusion:v2:causal_mask" not in names
    assert not {"-force_conv_nhwc", "-force_conv_nchw"} <= names


def test_native_fusion_levels_set_valid_values_that_differ_from_the_defaults():
    for level in ("low", "high"):
        options = TensorRT("tensorrt", "cuda:0").fusion(level, MACHINE).options
        assert len(options) >= 3
        for name, value in options.items():
            assert CATALOG.knobs[name].accept(value) not in (None, CATALOG.knobs[name].default)


def test_an_unknown_form_is_refused():
    assert native_knobs("") == []
    with pytest.raises(RouteError, match="cannot read"):
        native_knobs('{"options": []}')
