"""Exports PyTorch checkpoints to ONNX. Only a worker imports the modules that need PyTorch."""
