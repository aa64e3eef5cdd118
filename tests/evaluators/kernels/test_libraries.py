import subprocess
import sys

import pytest

from routetune import MachineError
from routetune.evaluators.kernels import libraries

_LOAD = """
import ctypes, sys
from routetune.evaluators.kernels import cudnn_graph
from routetune.evaluators.kernels.products import cublaslt
ctypes.CDLL("libcudart.so.13")  # As cuDNN's front end opens it.
print(*sys.modules)
"""


@pytest.mark.slow
def test_the_libraries_load_without_pytorch():
    loaded = subprocess.check_output([sys.executable, "-c", _LOAD], text=True).split()
    assert "cudnn" in loaded and "torch" not in loaded


def test_a_missing_one_is_named_with_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "nvmath", None)
    with pytest.raises(MachineError, match=r"need nvmath.*pip install '\.\[kernels\]'"):
        libraries.imported("nvmath")
