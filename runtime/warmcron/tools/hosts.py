"""Which hosts and addresses `fetch` may reach."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

lazy from yarl import URL

from warmcron.errors import WarmcronError

_ENTRY = re.compile(r"(?P<host>\*|(\*\.)?[\w.-]+|\[[\da-f:.]+\])(:(?P<port>\d{1,5}))?")
_IN_URL = re.compile(r"(?i)https?://(?:[^\s/@]*@)?([\w-]+(?:\.[\w-]+)*|\[[\da-f:.]+\])")
# Anyone can register notes.md or setup.py, so a name that could be a file's or a field's needs its URL.
_LIKE_A_FILE = "ac|ai|am|cc|db|go|gz|id|in|js|md|mk|ml|mo|pl|pm|ps|py|rb|rs|sh|so|tf|ts"
_BARE = re.compile(
    rf"(?i)(?<![\w@./-])(www(?:\.[\w-]+){{2,}}|(?:[\w-]+\.)+(?:com|org|net|edu|gov|dev|(?!{_LIKE_A_FILE})[a-z]{{2}}"
    r"|[a-z]{2,}(?=/)))(?![\w@(-]|\.\w)"
)
_PUBLIC_IPV6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Python counts two addresses of the first as global. The second is Azure's host agent.
_ALSO_PRIVATE = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


class Reach(Enum):
    """The addresses at which a host may be reached."""

    NONE = auto()
    PUBLIC = auto()  # only at a public address
    ANY = auto()  # listed by its exact name, so at a private address too


@dataclass(frozen=True)
class FetchPolicy:
    """Where one call to `fetch` may go."""

    listed: tuple[str, ...]  # the schedule's `fetch_hosts`
    named: tuple[str, ...] | None = None  # where that is empty, the only public hosts; None for any

    def reach(self, host: str, port: int | None) -> Reach:
        """The addresses at which a host may be reached. Raises WarmcronError if it is not allowed."""
        if self.named is not None and ascii_host(host).removeprefix("www.") not in self.named:
            raise WarmcronError(
                f"{host} is not allowed, since this schedule reads private data. It may fetch from the hosts "
                f"that its instructions name ({', '.join(self.named) or 'none'}), and a URL exactly as a "
                "fetched page, a source or the gate gave it. Its operator can allow more with "
                "options.fetch_hosts."
            )
        reach = reach_of(host, port, self.listed)
        if reach is Reach.NONE:
            raise WarmcronError(f"{host} is not among this schedule's fetch_hosts: {', '.join(self.listed)}.")
        return reach


def hosts_named(prose: str, code: str) -> tuple[str, ...]:
    """The hosts in the URLs of both texts, and those that `prose` gives bare, each without "www."."""
    found = [*_IN_URL.findall(f"{prose}\n{code}"), *_BARE.findall(prose)]
    return tuple(sorted({ascii_host(host.strip("[]")).removeprefix("www.") for host in found}))


def ascii_host(host: str) -> str:
    """Normalise a host name: lower case, without a final dot, and encoded as a request would have it.

    Python's own codec is IDNA 2003, to which straße.example and strasse.example are one host.
    """
    host = host.lower().removesuffix(".")
    try:
        return ".".join(
            label if label.isascii() else URL.build(host=label).raw_host or label for label in host.split(".")
        )
    except ValueError:
        return host


def is_entry(entry: str) -> bool:
    """Whether a text is a valid entry of `fetch_hosts`."""
    return _ENTRY.fullmatch(entry.lower()) is not None


def reach_of(host: str, port: int | None, host_list: Iterable[str]) -> Reach:
    """The reach that a host list gives a host. An empty list allows any public address."""
    entries = [_ENTRY.fullmatch(entry.lower()) for entry in host_list]
    if not entries:
        return Reach.PUBLIC
    host = ascii_host(host)
    names = [
        ascii_host(e["host"].strip("[]")) for e in entries if e and (not e["port"] or int(e["port"]) == port)
    ]
    if host in names and "*" not in host:
        return Reach.ANY
    if any(name.startswith("*") and host.endswith(name[1:]) for name in names):
        return Reach.PUBLIC
    return Reach.NONE


def is_public(text: str) -> bool:
    """Whether an IP address is public, judging an IPv6 address by any IPv4 address inside it."""
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(str(IPv4Address(address.packed[-4:])))
        if inner := address.ipv4_mapped or address.sixtofour:
            return is_public(str(inner))
        return address in _PUBLIC_IPV6 and address.is_global
    return address.is_global and not address.is_multicast and not any(address in n for n in _ALSO_PRIVATE)
