"""A session's start: its gate, its sources, its tools, its plan and what its caps allow."""
