"""The queue that batches the requests of all threads, and the tasks that answer item by item."""
