"""What each feature costs at its usual size, and at ten times that."""
