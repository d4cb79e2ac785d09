"""Kills a real daemon again and again, then audits its journal against what the outside world saw."""
