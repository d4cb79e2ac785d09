"""A session's status, from its claim by a worker to its end."""
