"""Errors that are written for the operator and shown without a traceback."""


class WarmcronError(Exception):
    """An action failed. The message says what happened, where, and what to do next."""

    exit_status = 1


class UsageError(WarmcronError):
    """The command or the configuration is wrong, so nothing was done."""

    exit_status = 2


def abridged(error: str, limit: int) -> str:
    """Shorten an error to about `limit` characters from the middle, since its cause is often at its end."""
    return error if len(error) <= limit else f"{error[: limit // 2]} […] {error[-(limit // 2) :]}"
