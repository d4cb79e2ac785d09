"""`python -m warmcron`."""

from warmcron.cli import main

main()
