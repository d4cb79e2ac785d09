"""Runs Claude agents on a schedule."""
