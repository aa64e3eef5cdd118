"""Arithmetic, casts and changes of layout between kernels, which would otherwise take plans."""
