"""The names of schedules. A member of a fleet is FLEET.MEMBER, and no other name has a dot."""

FILE_NAME = r"[A-Za-z0-9_][A-Za-z0-9_-]{0,99}"
MEMBER_NAME = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,62}[A-Za-z0-9_-])?"
NAME_RULE = "a schedule's name is up to 100 ASCII letters, digits, - and _, not starting with -. Rename it."


def member_id(fleet: str, member: str) -> str:
    return f"{fleet}.{member}"


def file_of(schedule_id: str) -> str:
    """The name of the file or table that defines a schedule: its fleet's, or else its own."""
    return schedule_id.partition(".")[0]


def fleet_of(schedule_id: str) -> str | None:
    return file_of(schedule_id) if "." in schedule_id else None
