"""A sweep's verdict, worked out once. The terminal, the report, the page and the JSON render it.

Only figures from the same rounds are compared, so every ratio here is from the finals.
"""
