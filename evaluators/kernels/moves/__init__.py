"""Casts and changes of layout between kernels, which would otherwise each take a plan."""
