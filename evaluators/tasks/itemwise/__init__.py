"""What the tasks that answer item by item share: one queue that batches their requests."""
