"""On a GPU: cuBLASLt, cuDNN and our own kernels, called directly, beside their peers.

Run `python benchmarks/kernels [PART...]`. It needs PyTorch, nvmath-python, nvidia-cudnn-frontend
and a GPU with fp8. Every form is replayed as a CUDA graph, and checked against PyTorch in fp32.
"""

import argparse
import os
from importlib import import_module, metadata

PARTS = ("encoder", "attention", "convolutions")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; all by default")
    parts = parser.parse_args().parts or PARTS
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # Or the driver's cache would hide what compiles.
    import torch

    packages = ("torch", "nvidia-cublas", "nvidia-cudnn-cu13", "nvidia-cudnn-frontend")
    print(torch.cuda.get_device_name(), *(f"{n} {metadata.version(n)}" for n in packages), sep=", ")
    for part in parts:
        import_module(part).main()


if __name__ == "__main__":
    main()
