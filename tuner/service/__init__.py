"""`tune serve`, and its client."""
