"""Weeks of one daemon on virtual time with faults on, watching for anything that grows."""
