"""LayerNorm and RMSNorm, with the Add before them."""
