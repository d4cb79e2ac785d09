"""The file tools: reading, searching and changing files in a workspace."""
