"""TensorRT 10, 11 and RTX."""
