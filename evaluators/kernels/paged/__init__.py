"""A whole decoder in kernels, over a cache in pages.

`stack.py` finds the model's blocks in its graph, and `schedule.py` lists the calls of one step.
"""
