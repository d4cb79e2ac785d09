"""The two private files in the state folder that say where the page is and what opens it."""

import re
import secrets
from dataclasses import dataclass
from pathlib import Path

from warmcron.atomic import replace_file
from warmcron.config.location import WEB_TOKEN_NAME
from warmcron.errors import WarmcronError

TOKEN_FILE = WEB_TOKEN_NAME
ADDRESS_FILE = "web.address"  # there only while a daemon holds that port
_SHORTEST_TOKEN = 32  # too long to guess, so wrong tries need no counting
_TOKEN = re.compile(rf"[A-Za-z0-9_-]{{{_SHORTEST_TOKEN},256}}".encode())


@dataclass(frozen=True)
class Access:
    """The page's address, and the token that opens it."""

    address: str
    token: str

    @property
    def link(self) -> str:
        return f"{self.address}/?token={self.token}"


def publish(state_dir: Path, address: str) -> Access:
    """Write the page's address to the state folder. The token is made once, and outlasts restarts."""
    if not (state_dir / TOKEN_FILE).exists():
        replace_file(state_dir / TOKEN_FILE, f"{secrets.token_hex(_SHORTEST_TOKEN // 2)}\n".encode(), 0o600)
    access = Access(address, _token(state_dir))
    replace_file(state_dir / ADDRESS_FILE, f"{address}\n".encode(), 0o600)
    return access


def withdraw(state_dir: Path) -> None:
    """Remove the page's address from the state folder."""
    (state_dir / ADDRESS_FILE).unlink(missing_ok=True)


def published(state_dir: Path) -> Access | None:
    """Read the page's address and token, or return None if no address is published."""
    try:
        return Access((state_dir / ADDRESS_FILE).read_text().strip(), _token(state_dir))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise WarmcronError(f"{error.filename} cannot be read: {error.strerror}.") from error


def _token(state_dir: Path) -> str:
    path = state_dir / TOKEN_FILE
    token = path.read_bytes().strip()
    if not _TOKEN.fullmatch(token):
        raise WarmcronError(
            f"{path} must hold {_SHORTEST_TOKEN} to 256 letters, digits, - and _. Delete it for a new one."
        )
    return token.decode()
