"""The scheduler that generates tokens, its caches, and sampling."""
