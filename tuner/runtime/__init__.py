"""A loaded bundle. This imports no search, SQL or rewrite code."""
