"""A turn's tool calls: permission, waits, execution and results."""
