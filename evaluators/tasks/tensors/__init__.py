"""Tensors in, tensors out: the task of any model that has no other."""
