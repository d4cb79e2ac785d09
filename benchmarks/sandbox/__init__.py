"""What the sandbox adds to a command."""
