"""From settings to a plan, and from a plan to an open work folder, workload and executor."""
