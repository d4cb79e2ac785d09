"""Runs a process inside a boundary that the kernel enforces. docs/sandbox.md describes the parts."""
