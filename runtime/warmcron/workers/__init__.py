"""Who calls advance(run_id), and when."""
