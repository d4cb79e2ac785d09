"""Two made-up jobs: what their sites serve at each run, and what a scripted model does in either way."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from warmcron.simulator.script import Asked, Say, finish, tool_use
from warmcron.simulator.tokens import Json, text_of

_FEEDS, _ENTRIES, _NEW_ENTRIES = 10, 20, 4
_TITLE_TOKENS, _SUMMARY_TOKENS = 15, 70
_PICKS, _PICK_TOKENS = 7, 60
_REMEMBERED_LINKS = 14 * _PICKS
_PAGE_TOKENS = 4000  # the median of the real shop pages in docs/benchmarks/fetch.md
_CHECKS_PER_CHANGE = 10


@dataclass(frozen=True)
class Job:
    name: str
    period: timedelta
    runs: int
    prompt: str
    paths: tuple[str, ...]
    document: Callable[[str, int], str]  # at a path, for the run with this number
    # From what was read and what was remembered: the report, if any, and the next memory.
    conclude: Callable[[str, str], tuple[str, str]]

    def with_sources(self, asked: Asked) -> Say:
        return Say(_ending(self.conclude(asked.first_text, "")[0]))

    def with_tools(self, asked: Asked) -> Say:
        """The cheapest way: all fetches in one turn, and `remember` beside `finish` only when needed."""
        if asked.turn == 0:
            return Say(
                *(tool_use("fetch", url=url) for url in re.findall(r"(?m)^- (http\S+)", asked.first_text))
            )
        memory = asked.first_text.partition("<memory>\n")[2].partition("\n</memory>")[0]
        report, remembered = self.conclude("\n".join(each.text for each in asked.results), memory)
        return Say(*[tool_use("remember", text=remembered)] * (remembered != memory), _ending(report))


def _ending(report: str) -> Json:
    return finish(report, "report" if report else "quiet")


def _feed(path: str, run: int) -> str:
    newest = run * _NEW_ENTRIES + _ENTRIES
    items = "".join(
        f"<item><title>{text_of(_TITLE_TOKENS, f'{path}{n}')}</title>"
        f"<link>https://news.example{path}/2027/story-{n}</link>"
        "<pubDate>Mon, 04 Jan 2027 06:00:00 GMT</pubDate>"
        f"<description>{text_of(_SUMMARY_TOKENS, f'{n}{path}')}</description></item>"
        for n in range(newest, newest - _ENTRIES, -1)
    )
    return f'<rss version="2.0"><channel><title>News</title>{items}</channel></rss>'


def _brief(read: str, memory: str) -> tuple[str, str]:
    """Report the newest story of seven feeds, and remember two weeks of reported links."""
    newest: dict[str, str] = {}
    for link, feed in re.findall(r"(https://news\.example/(\w+)/\S+)", read):
        newest.setdefault(feed, link)
    picks = [link for link in newest.values() if link not in memory.split()][:_PICKS]
    report = "\n".join(f"{text_of(_PICK_TOKENS, link)} {link}" for link in picks)
    return report, "\n".join([*memory.split(), *picks][-_REMEMBERED_LINKS:])


def _shop(path: str, run: int) -> str:
    prose = "".join(f"<p>{text_of(50, str(n))}</p>" for n in range(_PAGE_TOKENS // 50))
    price = 100 + run // _CHECKS_PER_CHANGE
    return f"<html><title>Shop</title><main><h1>Kettle</h1><p>{price} EUR</p>{prose}</main>"


def _watch_price(read: str, memory: str) -> tuple[str, str]:
    price = re.findall(r"\d+ EUR", read)[-1]
    return ("" if price == memory else f"The kettle now costs {price}."), price


JOBS = (
    Job(
        "ten-feed briefing",
        timedelta(days=1),
        30,
        "Pick seven new items that matter to my work. For each, write two sentences and the link.",
        tuple(f"/feed{n}" for n in range(_FEEDS)),
        _feed,
        _brief,
    ),
    Job(
        "page monitor",
        timedelta(hours=1),
        170,
        "Tell me if the price of the kettle has changed. Otherwise finish quietly.",
        ("/kettle",),
        _shop,
        _watch_price,
    ),
)
