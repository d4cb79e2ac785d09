"""Which hosts and addresses `fetch` may reach."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from warmcron.errors import WarmcronError

_ENTRY = re.compile(r"(?P<host>\*|(\*\.)?[\w.-]+|\[[\da-f:.]+\])(:(?P<port>\d{1,5}))?")
_PUBLIC_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some Python versions count the first as global. The second is Azure's host agent.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


class Reach(Enum):
    NONE = auto()
    PUBLIC = auto()  # only at a public address
    ANY = auto()  # listed by its exact name, so at a private address too


@dataclass(frozen=True)
class FetchPolicy:
    """Where one call to `fetch` may go."""

    listed: tuple[str, ...]  # the schedule's `fetch_hosts`

    def reach(self, host: str, port: int | None) -> Reach:
        """How far the host may be reached. Raises if it may not."""
        reach = reach_of(host, port, self.listed)
        if reach is Reach.NONE:
            raise WarmcronError(f"{host} is not among this schedule's fetch_hosts: {', '.join(self.listed)}.")
        return reach


def is_entry(entry: str) -> bool:
    return _ENTRY.fullmatch(entry.lower()) is not None


def reach_of(host: str, port: int | None, host_list: Iterable[str]) -> Reach:
    entries = [_ENTRY.fullmatch(entry.lower()) for entry in host_list]
    if not entries:
        return Reach.PUBLIC
    host = host.lower().removesuffix(".")
    names = [e["host"].strip("[]") for e in entries if e and (not e["port"] or int(e["port"]) == port)]
    if host in names and "*" not in host:
        return Reach.ANY
    if any(name.startswith("*") and host.endswith(name[1:]) for name in names):
        return Reach.PUBLIC
    return Reach.NONE


def is_public(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(str(IPv4Address(address.packed[-4:])))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
        return address in _PUBLIC_IPV6 and address.is_global
    return address.is_global and not address.is_multicast and not any(address in n for n in _ALSO_PRIVATE)
