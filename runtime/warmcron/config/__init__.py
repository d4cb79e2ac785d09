"""Settings and schedule files."""
