"""The context builder: the frozen plan, the transcript and their cache markers. Pure."""
