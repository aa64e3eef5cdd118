"""Products of a few rows, whose time goes on reading the weights, in 16, 8 or 4 bits."""
