"""The queries that the terminal and the web page share. Each returns frozen dataclasses."""
