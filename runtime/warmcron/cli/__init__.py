"""The command line. No rules live here."""

from warmcron.cli.app import main

__all__ = ["main"]
