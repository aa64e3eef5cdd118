"""Engines that are a list of steps: TensorRT plans and kernels, over one plan of memory."""
