"""Precision as a graph rewrite that leaves inputs and outputs as they are."""
