"""One file with `for_each`: how often its prefix is written, and how quickly it loads and shows."""
