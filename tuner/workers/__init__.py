"""Child processes, the jobs that they run, and the order in which they run them."""
