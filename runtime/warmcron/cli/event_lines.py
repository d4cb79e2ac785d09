"""An event's record as a readable line."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from warmcron.cli.screen import Span, styled
from warmcron.cli.text import local
from warmcron.views.wording import short

_IN_FRONT = ("timestamp", "level", "event", "schedule_id", "occurrence_id")
HANG = len("01-02 03:04:05 ")


def event_line(record: Mapping[str, Any]) -> list[Span]:
    subject = " ".join(filter(None, (record.get("schedule_id"), short(record.get("occurrence_id", "")))))
    spans: list[Span] = [
        (local(datetime.fromisoformat(record["timestamp"]), "%m-%d %H:%M:%S "), "dim"),
        styled(record["level"], f"{record['level']:<8}"),
        (record["event"], "bold"),
        (f" {subject}" if subject else "", "cyan"),
    ]
    for key, value in record.items():
        if key not in _IN_FRONT and value is not None:
            spans += [(f" {key}=", "dim"), short(value) if key == "session_id" else _value(value)]
    return spans


def _value(value: object) -> str:
    is_word = isinstance(value, str) and value.split() == [value]
    return str(value) if is_word else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
