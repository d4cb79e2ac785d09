"""Runs a process inside a boundary that the kernel enforces. docs/reference/sandbox.md has the parts."""
