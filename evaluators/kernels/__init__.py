"""Our own CUDA C++, and what each kernel computes, written in NumPy."""
