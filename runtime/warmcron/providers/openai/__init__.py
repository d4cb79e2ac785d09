"""The adapter for OpenAI's Chat Completions API, and the servers that imitate it."""
