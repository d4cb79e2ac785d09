"""Timers, and how a due time becomes an occurrence."""
