import pytest
from hypothesis import given
from hypothesis import strategies as st

from routetune.search import shrinking


def shrunk(length, faults, width):
    """A selection shows a fault if it has all of its steps. Returns the result and the builds."""
    built = set()

    def first_showing(selections):
        for place, selection in enumerate(selections):
            if selection not in built:
                built.update([each for each in selections[place:] if each not in built][:width])
            if any(fault <= set(selection) for fault in faults):
                return place
        return None

    steps = shrinking.in_windows(tuple(range(length)), first_showing, width)
    steps = shrinking.shortest_start(steps, first_showing, width)
    steps = shrinking.shortest_end(steps, first_showing, width)
    return shrinking.without_bystanders(steps, first_showing), len(built)


@given(st.sets(st.integers(0, 199), min_size=1, max_size=5), st.sampled_from([1, 2, 16]))
def test_just_the_steps_of_the_fault_are_left_however_far_apart(fault, width):
    assert shrunk(200, [fault], width)[0] == tuple(sorted(fault))


@pytest.mark.parametrize(("width", "most_builds"), [(1, 30), (16, 45)])
def test_the_first_of_many_short_fusions_takes_few_builds(width, most_builds):
    for start in range(0, 900, 37):
        faults = [{at, at + 1, at + 3} for at in range(start, 990, 60)]
        steps, builds = shrunk(1000, faults, width)
        assert steps == (start, start + 1, start + 3) and builds <= most_builds
