"""The agent loop, with its limits, waits and delegation."""
