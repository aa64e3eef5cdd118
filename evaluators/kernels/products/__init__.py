"""Products with constant weights, by cuBLASLt."""
