"""The cache planner: TTL choice, keep-alive times and forecasts. Pure."""
