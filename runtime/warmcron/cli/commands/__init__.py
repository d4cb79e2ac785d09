"""One module for each command or small group. Only the one that is called gets imported."""
