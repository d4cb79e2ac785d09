"""The fetch tool: downloads a URL and turns it into text."""
