"""A session's start: its gate, its tools, its plan and what its caps allow."""
