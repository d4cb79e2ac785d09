"""Workers, which find due runs and call `advance(run_id)` on each."""
