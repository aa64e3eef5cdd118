import pytest

from routetune.search.memory import settled_bytes


@pytest.mark.parametrize(
    ("is_shared", "readings_mib", "expected"),
    [
        (False, [500], (500, True)),
        (True, [1900, 0, 0, 500, 502], (502, True)),
        (True, [100, 900, 0, 500, 1900, 700, 300], (500, False)),
    ],
)
def test_on_a_shared_gpu_two_readings_must_agree(is_shared, readings_mib, expected):
    readings = iter(readings_mib)
    used, is_sure = settled_bytes(lambda: next(readings) << 20, lambda: is_shared)
    assert (used >> 20, is_sure) == expected
    assert list(readings) == []
