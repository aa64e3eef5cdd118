import pytest

from routetune.evaluators.backends.base import Machine
from routetune.evaluators.backends.catalog import catalog
from routetune.evaluators.backends.trt.backend import TensorRT


@pytest.mark.parametrize(
    ("version", "capability", "is_left_out"),
    [("1.4.0.76", 90, True), ("1.4.0.76", 89, False), ("1.7.1.116", 120, False)],
)
def test_8_bits_are_only_on_request_where_rtx_cannot_run_them(version, capability, is_left_out):
    machine = Machine("tensorrt-rtx", "cuda:0", version=version, compute_capability=capability)
    offered = catalog(TensorRT("tensorrt-rtx", "cuda:0"), machine, None)
    precision = offered.knobs["precision"]
    assert ("int8" not in precision.values) == bool(offered.notes) == is_left_out
    assert all(map(precision.accept, ("int8", "fp8", "mixed-int8")))
