"""The order in which due runs get a slot, on either database."""

from typing import Any


def goes_first(session: Any) -> Any:
    """Whether a run is under way, and so has money reserved and a cache that is cooling.

    Given the columns of `sessions` in place of a record, this returns the rule as SQL.
    """
    return (session.started_at != None) | (session.parent_id != None)  # noqa: E711
