import pytest

from routetune.routes.errors import RouteError
from routetune.routes.expression import parse
from routetune.routes.fixed import with_fixed
from routetune.routes.knobs import Stage
from routetune.routes.route import DEFAULT_ROUTE
from support import scripted
from support.knobs import CATALOG


def test_the_default_route_has_the_fixed_knobs_and_no_route_leaves_them():
    catalog = with_fixed(CATALOG, {"tf32": "OFF", "opt_level": "3", "version_compatible": "on"})
    assert catalog.options(DEFAULT_ROUTE, Stage.BUILD) == {
        "tf32": "off",
        "version_compatible": "on",
    }
    assert catalog.options(DEFAULT_ROUTE, Stage.RUN) == {"version_compatible": "on"}
    assert list(parse("tf32 opt_level", catalog)) == [DEFAULT_ROUTE]
    with pytest.raises(RouteError, match="every route has tf32=off"):
        parse("tf32=on", catalog)


@pytest.mark.parametrize(
    ("fixed", "cause"),
    [
        ({"tf23": "off"}, "unknown knob"),
        ({"tf32": "2"}, "no value"),
        ({"precision": "fp16"}, "as given"),
    ],
)
def test_what_cannot_be_fixed(fixed, cause):
    with pytest.raises(RouteError, match=cause):
        with_fixed(CATALOG, fixed)


def test_another_fixed_value_is_another_sweep_with_its_own_builds(sweep):
    first, second = (sweep("inert=off", fixed=f"mark={mark}") for mark in (1, 2))
    assert first.id != second.id
    assert scripted.builds() == ["1", "2"]
