"""The demo's scripted model. It calls the real tools, and builds its answers from what they return."""

import re
from collections import Counter

from warmcron.simulator.script import Asked, Say, finish, tool_use


def answer(asked: Asked) -> Say:
    signs = {
        "child agent": _child,
        "<event>": _on_call,
        "<previous_files>": _note,
        "totals.csv": _usage,
        "levels.csv": _stock,
    }
    return next((part for sign, part in signs.items() if sign in asked.first_text), _log_watch)(asked)


def _log_watch(asked: Asked) -> Say:
    if asked.turn == 0:
        part = re.findall(r"ERROR (\w+):", _quoted(asked, "source"))[-1]
        return Say(tool_use("search_files", pattern=f"{part}:"))
    failed = asked.results[0].text.count("answered 503")
    if not failed:
        return Say(finish("", "quiet"))
    return Say(finish(f"{failed} checkouts failed: the database has no free connection."))


def _on_call(asked: Asked) -> Say:
    if asked.turn == 0:
        tasks = [{"objective": f"Search the log for {part}"} for part in ("deploy", "db")]
        return Say(tool_use("delegate", tasks=tasks))
    version, query = (
        re.findall(each, asked.results[0].text)[0] for each in (r"version (\S+)", r"query in (\w+)")
    )
    return Say(finish(f"Since {version} went live, {query} holds the pool. Roll it back."))


def _child(asked: Asked) -> Say:
    if asked.turn == 0:
        return Say(tool_use("search_files", pattern=f"{asked.first_text.split()[-1]}:"))
    return Say(finish(asked.results[0].text.splitlines()[0]))


def _usage(asked: Asked) -> Say:
    totals = Counter[str]()
    for feature, requests in re.findall(r",(\w+),(\d+)", _quoted(asked, "source")):
        totals[feature] += int(requests)
    table = "".join(f"{feature},{requests}\n" for feature, requests in totals.most_common())
    result = {"data": {"requests": totals.total()}, "files": ["totals.csv"]}
    return Say(
        tool_use("write_file", path="totals.csv", content=table),
        tool_use("finish", status="report", text="", **result),
    )


def _note(asked: Asked) -> Say:
    if asked.turn == 0:
        return Say(tool_use("read_file", path=_quoted(asked, "previous_files")))
    feature, requests = re.findall(r"(\w+),(\d+)", asked.results[0].text)[0]
    return Say(finish(f"You used {feature} most this week, with {int(requests):,} requests."))


def _stock(asked: Asked) -> Say:
    return Say(finish("", "quiet") if asked.turn else tool_use("read_file", path="levels.csv"))


def _quoted(asked: Asked, tag: str) -> str:
    return asked.first_text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()
