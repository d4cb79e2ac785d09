"""The demo's scripted model. It calls the real tools, and builds its answers from what they return."""

import re

from warmcron.simulator.script import Asked, Say, finish, tool_use

_DATE = r"\d{4}-\d\d-\d\d"


def answer(asked: Asked) -> Say:
    if "child agent" in asked.first_text:
        return _read_a_note(asked)
    if "days_between" in asked.tool_names:
        return _weekly_notes(asked)
    return _disk_watch(asked) if "disk_usage" in asked.tool_names else _log_watch(asked)


def _log_watch(asked: Asked) -> Say:
    part = re.findall(r"ERROR (\w+):", _quoted(asked, "source"))[-1]
    if asked.turn == 0:
        return Say(
            f"I will look at what {part} logged.", tool_use("search_files", pattern=f"{part}:|deploy:")
        )
    found = asked.results[0].text
    if "answered 503" not in found:
        return Say(tool_use("remember", text=f"{part}: one retry, which worked."), finish("", "quiet"))
    report = (
        f"Checkout is failing: {found.count('answered 503')} orders got a 503 for want of a database "
        "connection. The pool began to fill right after 2.14.0 went live, held by export_orders. "
        "Roll that version back."
    )
    return Say(tool_use("remember", text="db: pool exhausted since 2.14.0. Reported."), finish(report))


def _weekly_notes(asked: Asked) -> Say:
    if asked.turn == 0:
        tasks = [
            {"objective": f"List the decisions, open tasks and deadlines in {note}", "tools": ["read_file"]}
            for note in re.findall(r"\./(\S+\.md)", _quoted(asked, "source"))
        ]
        return Say(tool_use("delegate", tasks=tasks))
    heard = asked.body["messages"][2]["content"][0]["content"]
    deadline = re.findall(f"Deadline: ({_DATE})", heard)[0]
    if asked.turn == 1:
        return Say(tool_use("days_between", start=re.findall(_DATE, asked.first_text)[0], end=deadline))
    lines = sorted(re.findall(r"^(?:Decided|Open): .*", heard, re.MULTILINE))
    return Say(finish("\n".join([*lines, f"The invoice switch is due in {asked.results[0].text}"])))


def _read_a_note(asked: Asked) -> Say:
    if asked.turn == 0:
        return Say(tool_use("read_file", path=asked.first_text.split()[-1]))
    return Say(finish(asked.results[0].text))


def _disk_watch(asked: Asked) -> Say:
    """Script the disk watch. Its gate sees the real disks, but the tool measures only the demo's folder."""
    if asked.turn == 0:
        return Say(tool_use("disk_usage", path="."))
    return Say(finish(_quoted(asked, "gate_output")))


def _quoted(asked: Asked, tag: str) -> str:
    return asked.first_text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()
