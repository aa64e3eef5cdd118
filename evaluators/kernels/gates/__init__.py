"""Gated activations, such as SwiGLU."""
