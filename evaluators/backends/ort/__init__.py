"""ONNX Runtime, on the CPU or with CUDA."""
