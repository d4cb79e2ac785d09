"""Feeds, pages and logs, from the words of Python's own manual in a seeded order."""

import random
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from pathlib import Path
from pydoc_data.topics import topics

from tests.support.site import rss

_WORDS = re.findall(r"[A-Za-z]+", " ".join(topics.values()))
_START = datetime(2026, 1, 1, tzinfo=UTC)


def words(seed: object, count: int) -> str:
    return " ".join(random.Random(str(seed)).choices(_WORDS, k=count))


def feed(name: object, numbers: Iterable[int], length: int = 200) -> str:
    def item(number: int) -> str:
        link, text = f"https://example.org/{name}/{number}", words((name, number), length)
        date = format_datetime(_START + timedelta(minutes=26 * number))
        return (
            f"<item><title>{text[:60]}</title><link>{link}</link><guid>{link}</guid><pubDate>{date}</pubDate>"
            f'<description><![CDATA[<p>{text}</p><a href="{link}#more">More</a>]]></description></item>'
        )

    return rss(*map(item, sorted(numbers, reverse=True)))


def page(name: object, version: int) -> str:
    menu = "".join(f'<li><a href="/{name}/{n}">{words(n, 2)}</a></li>' for n in range(80))
    parts = "".join(f"<h2>{words(n, 4)}</h2><p>{words((name, n), 90)}</p>" for n in range(60))
    return f"<!doctype html><nav><ul>{menu}</ul></nav><main><p>Version {version}</p>{parts}</main>"


def append_log(path: Path, megabytes: int, seed: int) -> None:
    """Add lines of about 110 bytes, of which one in a thousand is an error."""
    lines = "".join(
        f"@.{n:04} {'INFO' if n % 1000 else 'ERROR'} worker-{n % 7} {words((seed, n), 14)}\n"
        for n in range(9000)
    ).encode()
    with path.open("ab") as log:
        end = log.tell() + megabytes * 1_000_000
        while log.tell() < end:
            log.write(lines.replace(b"@", f"{_START + timedelta(seconds=log.tell() // 1000):%FT%T}".encode()))
