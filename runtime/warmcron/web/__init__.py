"""The web page, the JSON API, the health check and the metrics."""
