"""How well each passage answers a query."""
