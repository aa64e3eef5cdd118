import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from routetune.routes.errors import RouteError
from routetune.routes.expression import parse, parse_route
from support.knobs import CATALOG


def routes(text):
    return [str(route) for route in parse(text, CATALOG)]


@pytest.mark.parametrize("times", ["×", " × ", "*", " ", " x ", " X ", "\t", "\n", "\u00a0"])
def test_every_way_to_multiply(times):
    assert routes(f"tf32{times}sparsity") == [
        "default",
        "sparsity=on",
        "tf32=off",
        "tf32=off sparsity=on",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("precision=fp16", ["precision=fp16"]),
        ("PRECISION = FP16", ["precision=fp16"]),
        ("precision=[fp16|bf16]", ["precision=fp16", "precision=bf16"]),
        ("precision=[ fp16 , bf16 , fp16 ]", ["precision=fp16", "precision=bf16"]),
        ("opt_level=[3..5]", ["default", "opt_level=4", "opt_level=5"]),
        ("opt_level=04", ["opt_level=4"]),
        ("tf32 + tf32=off + sparsity", ["default", "tf32=off", "sparsity=on"]),
        (
            "tf32=off (opt_level=1 + sparsity=on)",
            ["tf32=off opt_level=1", "tf32=off sparsity=on"],
        ),
        ("tf32=off opt_level=1 + opt_level=1 tf32=off", ["tf32=off opt_level=1"]),
        ("-kgen:tiling=[0|1|2]", ["-kgen:tiling=0", "-kgen:tiling=1", "default"]),
        ("@quick", ["default", *(f"precision={p}" for p in ("fp16", "bf16", "int8", "fp8"))]),
    ],
)
def test_meaning(text, expected):
    assert routes(text) == expected


@pytest.mark.parametrize(
    ("text", "column", "cause"),
    [
        ("", 1, "Expected a knob's name"),
        ("precison", 1, "Did you mean 'precision'"),
        ("fusion × precision=fp17", 20, "Did you mean 'fp16'"),
        ("fusion ×", 9, "found the end"),
        ("fusion + + tf32", 10, "Expected a knob's name"),
        ("(fusion", 1, "never closed"),
        ("fusion)", 7, "closes nothing"),
        ("precision=[fp16", 11, "never closed"),
        ("precision=[fp16 bf16]", 17, "Expected '|'"),
        ("precision=[]", 12, "a value for 'precision'"),
        ("tf32 fusion tf32=on", 13, "appears twice"),
        ("opt_level=[5..3]", 12, "range is empty"),
        ("opt_level=[3..999999999999]", 12, "no value '6'"),
        ("@nativ", 1, "Did you mean 'native'"),
        ("threads=2", 1, "not on offer"),
        ("-kgen:tiling=7", 14, "no value '7'"),
        ("-kgen:tilling=1", 1, "Did you mean '-kgen:tiling'"),
    ],
)
def test_errors_point_at_the_cause(text, column, cause):
    with pytest.raises(RouteError) as caught:
        parse(text, CATALOG)
    assert f"column {column}." in str(caught.value)
    assert cause in str(caught.value)


def test_limits():
    assert parse("(" * 32 + "tf32" + ")" * 32, CATALOG).count == 2
    assert parse("tf32".ljust(65536), CATALOG).count == 2
    union = "+".join(f"workspace={size}" for size in range(1, 257))
    assert parse(union, CATALOG).count == 256
    for text, cause in [
        ("(" * 33 + "tf32" + ")" * 33, "32 levels"),
        ("tf32".ljust(65537), "64 KiB"),
        (union + "+tf32", "256 products"),
    ]:
        with pytest.raises(RouteError, match=cause):
            parse(text, CATALOG)


def test_a_huge_product_is_counted_and_indexed_without_being_listed():
    space = parse("workspace=[1..1000000] @native", CATALOG)
    (product,) = space.products
    assert space.count > 2**150
    assert product[space.count - 1]["workspace"] == "1000000"
    assert list(itertools.islice(space, 3)) == [product[0], product[1], product[2]]


def test_one_route():
    assert parse_route("Default", CATALOG) == {}
    assert parse_route("precision=fp16 tf32=on", CATALOG) == {"precision": "fp16"}
    with pytest.raises(RouteError, match="stands for 2 routes"):
        parse_route("tf32", CATALOG)


@settings(max_examples=400)
@given(
    st.lists(st.sampled_from([*"()[]|,=+×*@x-. 1²\0", "..", "tf32", "on", "opt_level", "quick"]))
)
def test_any_text_is_a_space_or_a_route_error(parts):
    try:
        space = parse("".join(parts), CATALOG)
    except RouteError as error:
        assert "column" in str(error)
    else:
        assert space.count == len(set(space))


def test_an_overlapping_union_is_counted_exactly():
    one, other = "workspace=[1..600000] tf32", "workspace=[400001..1000000] tf32=off"
    assert parse(f"{one} + {other} + {one}", CATALOG).count == 2 * 600_000 + 400_000
