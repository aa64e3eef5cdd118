"""Ways to compute a region of the graph outside the back end, and our own CUDA C++.

Each kernel has a folder. Its `region.py` says what it matches, and turns that into a call. Its
`call.py` is what an engine stores and launches, and imports no pass.
"""
