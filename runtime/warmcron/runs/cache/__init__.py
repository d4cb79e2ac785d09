"""Tracks what the provider has cached, and carries out the cache planner's decisions."""
