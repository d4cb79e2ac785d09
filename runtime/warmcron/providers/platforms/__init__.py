"""The platforms that serve the Messages API: their clients, credentials, paths and framing."""
