"""Deciding whether a shell command is on a schedule's allow-list."""

import re
import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase

# Protects the daemon from shlex, whose time grows faster than its input. A longer command needs approval.
_MAX_ALLOWED_LENGTH = 20_000
# Text that means the same with a shell as without one.
_PLAIN = re.compile(
    r"""(?:
        [^\x00-\x08\x0a-\x1f;&|<>()$`\\'"*?\[{~\#]  # nothing that joins, redirects, expands or quotes,
      | (?<=\S)[~\#]                                # though these are special only at a word's start,
      | \{(?=[\w-]*\})                              # and braces only around a list or a range
      | '[^'\x00]*'
      | "[^"$`\\\x00]*"
    )*+""",
    re.VERBOSE,
)


def allowed_argv(command: str, allow_list: Iterable[str]) -> list[str] | None:
    """The command's arguments if it may run unapproved, and then without a shell."""
    if len(command) > _MAX_ALLOWED_LENGTH or not _PLAIN.fullmatch(command):
        return None
    argv = shlex.split(command)
    return argv if argv and any(_matches(argv, entry) for entry in allow_list) else None


def entry_problem(entry: str) -> str | None:
    """Why no command could ever match this entry of an allow-list."""
    if not entry.strip() or not _PLAIN.fullmatch(re.sub(r"[*?\[]", "x", entry)):
        return "it must be one program and its arguments, with closed quotes and no shell operators"
    if re.search(r"[*?\[=]", shlex.split(entry)[0]):
        return "its first word must be a program's name, with no wildcard or variable"
    return None


def _matches(argv: list[str], entry: str) -> bool:
    pattern = shlex.split(entry)
    if argv[:1] != pattern[:1]:
        return False
    # In quotes, as in `find . -name '*'`, it stands for one argument, and so lets no -delete follow.
    if pattern[-1] == "*" and entry.split()[-1] == "*":
        pattern = pattern[:-1]
        argv = argv[: len(pattern)]
    # A bracket stands for itself, as in `jq '.[0]'`, and not for a set of characters.
    wildcards = (word.replace("[", "[[]") for word in pattern)
    return len(argv) == len(pattern) and all(map(fnmatchcase, argv, wildcards, strict=True))
