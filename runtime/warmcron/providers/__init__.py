"""The adapters for model APIs: they encode a request, send it and parse the reply."""
