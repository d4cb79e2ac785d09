"""What a configured target is, how to name it safely, and what is wrong with it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from urllib.parse import unquote, urlsplit

from warmcron.config.variables import REFERENCE, expand
from warmcron.errors import UsageError
lazy from warmcron.config.loader import Config
lazy from warmcron.config.problems import Problem
lazy from warmcron.config.schedule import Schedule
lazy from warmcron.delivery.services import load

_SCHEME = re.compile(r"([a-z][a-z0-9+]{0,31})://", re.IGNORECASE)

# The part of a target that holds no secret. Many Apprise URLs have a token in place of a host.
_SHOWN = re.compile(
    r"""
      \$\{[a-z_]\w*\}
    | file://[^?\#\x00-\x1f\x7f-\x9f]*
    | https?://(?![^@]*@)[\w.-]+(:\d+)?(?=[/?\#]|$)  # before an @, what looks like a host may be a login
    | [a-z][a-z0-9+]{0,31}://
    """,
    re.IGNORECASE | re.VERBOSE,
)


class Channel(Enum):
    FOLDER = auto()
    WEB = auto()
    APPRISE = auto()


@dataclass(frozen=True)
class Address:
    """A target with its variables filled in, and the channel that reaches it."""

    channel: Channel
    url: str = field(repr=False)  # with its secrets


def label(target: str) -> str:
    """Name a target as configured, without its credentials, path or query."""
    found = _SHOWN.match(target)
    shown = found[0] if found else ""
    return shown if shown == target else f"{shown}…"


def address_of(target: str, environment: Mapping[str, str]) -> Address:
    """Fill in a target's variables and find its channel. The error for a bad target does not quote it."""
    url = expand(target, environment).strip()
    scheme = _SCHEME.match(url)
    if not scheme or not url.isprintable():
        raise UsageError("not a URL; write file://FOLDER, https://HOST/PATH or an Apprise URL")
    match scheme[1].lower():
        case "file" if url == scheme[0]:
            raise UsageError("no folder is named; write, for example, file://reports")
        case "file" if not str(folder_of(url)).isprintable():
            raise UsageError("the folder's name holds a control character")
        case "file":
            return Address(Channel.FOLDER, url)
        case "http" | "https" if not _has_host(url):
            raise UsageError("the host or port is not valid; write https://HOST/PATH")
        case "http" | "https":
            return Address(Channel.WEB, url)
    return Address(Channel.APPRISE, url)


def folder_of(url: str) -> Path:
    return Path(unquote(url.partition("://")[2]))


def problems_of(config: Config, schedule: Schedule | None) -> list[Problem]:
    """Check a schedule's `deliver` and `deadman` or, for None, `runtime.notify`. Nothing is sent."""
    if schedule is None:
        entries = {"runtime.notify": config.settings.runtime.notify}
    else:
        entries = {"deliver": schedule.deliver, "deadman": (schedule.deadman,) if schedule.deadman else ()}
    problems = []
    for key, targets in entries.items():
        for number, target in enumerate(targets, 1):
            if not all(config.environment.get(name) for name in REFERENCE.findall(target)):
                continue  # the loader reports that, unless the schedule is disabled
            try:
                _check(address_of(target, config.environment), key)
            except UsageError as error:
                place = label(target) if len(targets) == 1 else f"entry {number}, {label(target)}"
                schedule_id = schedule.id if schedule else None
                problems.append(config.problem(key, f"{place}: {error}", schedule_id=schedule_id))
    return problems


def _check(address: Address, key: str) -> None:
    if key == "deadman" and address.channel is not Channel.WEB:
        raise UsageError("a dead-man URL must start with http:// or https://")
    if address.channel is Channel.APPRISE:
        load(address.url)


def _has_host(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(parts.hostname) and " " not in parts.netloc and parts.port != 0
    except ValueError:
        return False
