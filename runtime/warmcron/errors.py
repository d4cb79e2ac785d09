"""Errors that are written for the operator and shown without a traceback."""


class WarmcronError(Exception):
    """An action failed. The message says what happened, where, and what to do next."""

    exit_status = 1


class UsageError(WarmcronError):
    """The command or the configuration is wrong, so nothing was done."""

    exit_status = 2
