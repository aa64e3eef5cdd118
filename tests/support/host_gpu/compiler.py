"""Compiles one of our kernels for the CPU. Its "cubin" is the path of a shared library."""

import subprocess
import tempfile
from functools import cache
from pathlib import Path

from routetune.evaluators.kernels import nvrtc

_FOLDER = tempfile.TemporaryDirectory()


def compiled(source, kernels, compute_capability):
    (name,) = kernels
    return nvrtc.Compiled(_library(source, name), {name: b"launch"})


@cache
def _library(source, name):
    target = Path(tempfile.mkdtemp(dir=_FOLDER.name), "kernel.so")
    text = f'#include "cuda.h"\n#include "{source}"\nLAUNCH({name})'
    folders = [f"-I{each}" for each in (Path(__file__).parent, nvrtc.FOLDER)]
    command = ["g++", "-std=c++17", "-shared", "-fPIC", *folders]
    command += ["-fcf-protection=none", "-fno-gnu-unique", "-xc++", "-", "-o", target]
    subprocess.run(command, input=text, text=True, check=True)
    return bytes(target)
