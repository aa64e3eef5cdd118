"""The default bounds on a decoder's logits, for means over hundreds of positions."""

# On Llama 3 8B, llama.cpp measures 0.0014 for its 8-bit weights and 0.031 for its 4-bit ones.
KL_THRESHOLD = 0.005
# Engines within that bound change up to 8% of the best tokens of distilgpt2 and SmolLM2-135M.
TOP1_THRESHOLD = 0.1
