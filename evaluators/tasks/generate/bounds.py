"""The default bounds on a decoder's logits."""

# For means over hundreds of positions.
TOP1_THRESHOLD = 0.2
KL_THRESHOLD = 0.05
