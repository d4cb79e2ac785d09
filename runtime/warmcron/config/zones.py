"""Time zone names, and what a wall-clock time means in a zone."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

lazy from tzlocal import get_localzone_name

from warmcron.config.problems import quoted, suggest


@lru_cache(maxsize=1024)
def zone_name(text: str) -> str:
    """The IANA spelling of a zone's name, given in any letter case."""
    name = "_".join(text.split())
    with suppress(LookupError, ValueError, OSError):
        return ZoneInfo(name).key
    zones = _zones_by_lower_case()
    if name.lower() in zones:
        return zones[name.lower()]
    same_city = [zone for lower, zone in zones.items() if lower.endswith(f"/{name.lower()}")]
    hint = suggest(name, zones.values()) if not same_city else suggest(same_city[0], same_city)
    raise ValueError(f"{quoted(text)} is not an IANA time zone, such as America/New_York.{hint}")


def host_zone(environment: Mapping[str, str]) -> str:
    with suppress(ValueError):
        if name := environment.get("TZ"):
            return zone_name(name.removeprefix(":"))
    try:
        # A host with no zone configured, as many containers are, keeps UTC.
        return zone_name(get_localzone_name() or "UTC")
    except LookupError, ValueError, OSError:
        raise ValueError("the host's time zone is unclear. Set TZ to a name such as Europe/Berlin.") from None


def instants_of(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    """The UTC instants of a naive time in a zone: one, two as the clocks go back, or none in a gap."""
    first, second = (wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    return sorted({first, second}) if first <= second else []


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in sorted(available_timezones())}
