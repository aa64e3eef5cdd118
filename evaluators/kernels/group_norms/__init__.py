"""GroupNorm and InstanceNorm, with the activation after them."""
