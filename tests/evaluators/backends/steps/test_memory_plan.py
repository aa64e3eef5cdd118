from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from routetune.evaluators.backends.steps.memory_plan import plan_memory
from routetune.evaluators.backends.steps.partition import Piece


@given(st.lists(st.tuples(st.integers(0, 2000), st.sets(st.integers(1, 6))), max_size=20))
def test_buffers_that_live_together_share_no_byte(drawn):
    steps = [
        Piece([str(n - back) for back in backs if back <= n], [str(n)])
        for n, (_, backs) in enumerate(drawn)
    ]
    sizes = {str(n): size for n, (size, _) in enumerate(drawn)}
    offsets, total = plan_memory(steps, sizes)
    assert all(offsets[n] % 256 == 0 and offsets[n] + sizes[n] <= total for n in sizes)
    for early, late in combinations(sizes, 2):
        if any(early in step.reads for step in steps[int(late) :]):
            low, high = sorted((early, late), key=offsets.get)
            assert offsets[low] + max(1, sizes[low]) <= offsets[high]


def test_a_chain_needs_room_for_two():
    steps = [Piece([str(n - 1)], [str(n)]) for n in range(50)]
    assert plan_memory(steps, {str(n): 1024 for n in range(50)})[1] == 2048
