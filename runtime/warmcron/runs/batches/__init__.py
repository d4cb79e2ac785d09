"""Sends a run's calls through Message Batches, where the planner finds that cheaper and in time."""
